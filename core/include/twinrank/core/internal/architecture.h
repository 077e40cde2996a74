#pragma once

// A language model as an ordered list of layers. These types hold sizes only: the planner counts
// parameters and FLOPs from the kernels that it records for each block.

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "twinrank/core/model.h"

namespace twinrank::internal {

/// The norm of queries and keys.
enum class QkNorm : std::uint8_t {
  none,
  /// One weight of `head_dim` for the queries and one for the keys, as in Qwen3.
  per_head,
  /// A weight for every element of the queries and the keys, as in OLMo 2.
  across_heads,
  /// As in Llama 4.
  without_weights
};

/// Multi-head or grouped-query attention.
struct SelfAttention {
  auto operator<=>(const SelfAttention&) const = default;

  std::int64_t heads = 0, kv_heads = 0, head_dim = 0;
  /// A query sees only this many of the latest tokens. 0 means all of them.
  std::int64_t sliding_window = 0;
  /// A query sees only its own chunk of this many tokens, as in Llama 4. 0 means no chunks.
  std::int64_t chunk = 0;
  QkNorm qk_norm = QkNorm::none;
  bool rotary = true;
  bool qkv_bias = false;
  bool output_bias = false;
  /// The query projection is twice as wide, and its second half gates the output.
  bool output_gate = false;
  /// One learned logit for each head.
  bool sinks = false;
  bool dropout = false;
};

/// DeepSeek's multi-head latent attention (MLA).
struct LatentAttention {
  auto operator<=>(const LatentAttention&) const = default;

  std::int64_t heads = 0;
  /// 0 if the queries come from one full projection.
  std::int64_t q_lora_rank = 0;
  std::int64_t kv_lora_rank = 0;
  std::int64_t nope_dim = 0, rope_dim = 0, value_dim = 0;
  /// On the two down projections and on the output projection.
  bool bias = false;
};

struct Mamba2 {
  auto operator<=>(const Mamba2&) const = default;

  std::int64_t heads = 0, head_dim = 0, groups = 0, state = 0, conv_kernel = 0, chunk = 0;
  bool conv_bias = false;
  /// On the input and the output projection.
  bool bias = false;
};

struct GatedDeltaNet {
  auto operator<=>(const GatedDeltaNet&) const = default;

  std::int64_t key_heads = 0, value_heads = 0, key_dim = 0, value_dim = 0, conv_kernel = 0;
};

struct Mlp {
  auto operator<=>(const Mlp&) const = default;

  std::int64_t intermediate = 0;
  /// Whether it has three matrices, as with SwiGLU, instead of two.
  bool gated = true;
  bool bias = false;
};

struct Moe {
  auto operator<=>(const Moe&) const = default;

  std::int64_t experts = 0, top_k = 0;
  /// Group-limited routing: a token chooses among the experts of `top_groups` of the `groups`.
  std::int64_t groups = 1, top_groups = 1;
  Mlp expert;
  /// Its intermediate size is 0 if there is no shared expert.
  Mlp shared;
  /// If not 0, tokens are projected down to this width before the dispatch, and back up after the
  /// combine.
  std::int64_t latent = 0;
  bool router_bias = false;
  /// Whether a projection to one number gates the shared expert's output.
  bool shared_gate = false;
};

/// What a residual connection goes round. Each block also has a norm.
using Block = std::variant<SelfAttention, LatentAttention, Mamba2, GatedDeltaNet, Mlp, Moe>;

/// Attention and an MLP in most models, and a single block in Nemotron-H.
using Layer = std::vector<Block>;

struct Architecture {
  bool operator==(const Architecture&) const = default;

  std::int64_t hidden = 0;
  std::int64_t vocabulary = 0;
  /// The length of the learned position embedding, or 0 if there is none.
  std::int64_t learned_positions = 0;
  bool tied_embeddings = false;
  /// LayerNorm has a bias, and RMSNorm has none.
  bool norm_bias = false;
  /// Whether each block has a second norm, on its output, as in Gemma 2 and 3.
  bool post_norm = false;
  bool residual_dropout = false;
  std::vector<Layer> layers;
  /// Multi-token prediction: the blocks of each further token's module.
  std::vector<Layer> mtp_layers;
};

/// The layers that the model's public fields describe.
Architecture architecture_from_fields(const Model& model);

/// A model with these layers. Its public fields summarise them, and only if those cannot hold
/// everything does it get an `extension`.
Model model_of(const Architecture& architecture);

/// Whether a program has changed the public fields of a model that has an `extension`. The fields
/// then take precedence.
bool fields_override_layers(const Model& model);

/// The layers that the planner uses.
Architecture architecture_of(const Model& model);

/// The first block of this kind, or null.
template <typename Kind>
const Kind* find_block(const std::vector<Layer>& layers) {
  for (const Layer& layer : layers) {
    for (const Block& block : layer) {
      if (const auto* found = std::get_if<Kind>(&block)) return found;
    }
  }
  return nullptr;
}

}  // namespace twinrank::internal
