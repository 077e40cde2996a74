#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace twinrank {

/// The architecture of a decoder-only transformer: the parts of a Hugging Face config.json that
/// decide the time and memory of training.
struct Model {
  std::string name;
  std::int64_t layers = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  /// The intermediate (FFN) size of a dense layer's MLP.
  std::int64_t intermediate = 0;
  std::int64_t vocabulary = 0;
  /// The length of the learned position embedding, or 0 for rotary embeddings.
  std::int64_t learned_positions = 0;

  /// Whether the MLP has three matrices, as with SwiGLU, instead of two.
  bool gated = true;
  bool tied_embeddings = false;
  bool qk_norm = false;
  bool norm_bias = false;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool attention_dropout = false;
  bool residual_dropout = false;

  /// For each layer, whether it is an MoE layer. Empty for a dense model.
  std::vector<bool> has_experts;
  std::int64_t experts = 0;
  std::int64_t top_k = 0;
  std::int64_t expert_intermediate = 0;
  /// The intermediate size of the shared expert, which every token passes through. 0 if there is
  /// no shared expert.
  std::int64_t shared_intermediate = 0;

  /// The context length that the model was published with, and its sliding attention window.
  /// 0 means no limit.
  std::int64_t published_context_tokens = 0;
  std::int64_t sliding_window_tokens = 0;
  /// One sentence for each feature in the model's file that the fields above cannot represent.
  std::vector<std::string> unmodelled;
};

}  // namespace twinrank
