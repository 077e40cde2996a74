#pragma once

// Megatron-LM's linear layers. With sequence parallelism, a column-parallel layer all-gathers its
// input and a row-parallel one reduce-scatters its output. Without it, they all-reduce.

#include <vector>

#include "planning/layers/recorder.h"

namespace twinrank::simulate {

struct LinearLayer {
  enum class Parallelism : std::uint8_t { column, row, replicated };

  Parallelism parallelism = Parallelism::column;
  /// One rank's sizes. A fused layer, such as that of q, k and v, lists each part's outputs.
  std::int64_t inputs = 0;
  std::vector<std::int64_t> outputs;
  bool bias = false;
  /// The modules whose recomputation gives the input again.
  Modules input_producers = 0;
  /// Whether another operation already saves the input in 16 bits.
  bool input_is_saved = false;
  /// Routers, gates and the head stay in 16 bits, and get no LoRA adapter.
  bool is_auxiliary = false;
  /// A tied head counts no weights of its own.
  bool owns_weight = true;
};

void record_linear(Recorder& recorder, const LinearLayer& layer);

}  // namespace twinrank::simulate
