#pragma once

// Causal attention from q, k and v to the output, over the context-parallel group.

#include "planning/layers/recorder.h"

namespace twinrank::simulate {

struct CoreAttention {
  /// On one tensor-parallel rank.
  std::int64_t heads = 0, kv_heads = 0;
  std::int64_t head_dim = 0, value_dim = 0;
  /// As in `internal::SelfAttention`.
  std::int64_t sliding_window = 0, chunk = 0;
  bool dropout = false;
  /// The modules whose recomputation gives q, k and v again.
  Modules input_producers = 0;
};

/// Saves its inputs, and its output in 16 bits.
void record_core_attention(Recorder& recorder, const CoreAttention& attention);

}  // namespace twinrank::simulate
