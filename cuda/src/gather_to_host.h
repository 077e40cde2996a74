#pragma once

#include <span>
#include <vector>

#include "runtime.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::cuda {

/// A tensor, and the GPU that holds it.
struct GpuTensor {
  int gpu = 0;
  internal::Operand tensor;
};

/// Copies tensors from any process's GPUs to host memory in every process. All processes must call
/// this function together. The local tensors must be complete, and their compute streams idle.
/// `activity` names the work in progress, for error messages.
std::vector<Array> gather_to_host(Runtime& runtime, std::span<const GpuTensor> tensors,
                                  const Activity& activity);

}  // namespace twinrank::cuda
