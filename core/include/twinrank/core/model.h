#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace twinrank {

/// A decoder-only transformer, by all that decides its time and memory.
struct Model {
  std::string name;
  std::int64_t layers = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  /// Of a dense layer's MLP.
  std::int64_t intermediate = 0;
  std::int64_t vocabulary = 0;
  /// Rows of a table of positions. 0 stands for rotary ones.
  std::int64_t learned_positions = 0;

  /// Whether the MLP has three matrices, as SwiGLU does, or two.
  bool gated = true;
  bool tied_embeddings = false;
  bool qk_norm = false;
  bool norm_bias = false;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool attention_dropout = false;
  bool residual_dropout = false;

  /// For each layer, whether it has experts. It is empty for a dense model.
  std::vector<bool> has_experts;
  std::int64_t experts = 0;
  std::int64_t top_k = 0;
  std::int64_t expert_intermediate = 0;
  /// Of an MLP that every token passes beside its experts, or 0.
  std::int64_t shared_intermediate = 0;

  /// The longest sequence that it was published for, and how far back a token sees. 0 is no limit.
  std::int64_t published_context_tokens = 0;
  std::int64_t sliding_window_tokens = 0;
  /// What its file says that the fields above do not hold, a sentence each.
  std::vector<std::string> unmodelled;
};

}  // namespace twinrank
