#pragma once

// The memory of a training step, as PyTorch's max_memory_allocated counts it.

#include "planning/step/step_parts.h"

namespace twinrank::simulate {

/// Of one GPU.
struct StepMemory {
  double total_bytes() const {
    return weight_bytes + gradient_bytes + optimizer_bytes + activation_bytes + buffer_bytes;
  }

  double weight_bytes = 0;
  double gradient_bytes = 0;
  double optimizer_bytes = 0;
  double activation_bytes = 0;
  double buffer_bytes = 0;
};

/// On the GPU that holds the most.
StepMemory peak_memory(const StepParts& step);

/// A lower bound on the peak under any recomputation: the mean stage's weights, gradients and
/// optimizer state.
double least_state_bytes(const StepParts& step);

/// A lower bound on the peak under any schedule, sharding and recomputation.
double least_memory_bytes(const TrainingSettings& settings, const ModelCosts& costs,
                          const Layout& layout);

/// Adam's two moments, for one parameter.
double moment_bytes(OptimizerState state);

}  // namespace twinrank::simulate
