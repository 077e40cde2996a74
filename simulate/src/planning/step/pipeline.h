#pragma once

// The description of a pipeline: Megatron-LM's 1F1B schedule, plain or interleaved.

#include <functional>
#include <vector>

#include "twinrank/core/rank.h"

namespace twinrank::simulate {

/// One micro-batch through one chunk. Stage s has the chunks s, s + stages, and so on.
struct Pass {
  bool is_backward = false;
  int chunk = 0;
  int micro_batch = 0;
};

struct Pipeline {
  /// In the order in which that stage takes them.
  std::vector<Pass> passes_of(int stage) const;

  int stages = 1;
  int interleave = 1;
  /// A multiple of `stages`, where it interleaves.
  int micro_batches = 1;
};

/// Runs this rank's passes, and moves their results between stages, which are equal stretches of
/// the world. `run` gets no tensor at the ends of the model.
void run_pipeline(const Rank& rank, const Pipeline& pipeline, const TensorType& message,
                  const std::function<Tensor(const Pass& pass, const Tensor& arrived)>& run);

}  // namespace twinrank::simulate
