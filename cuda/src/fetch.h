#pragma once

#include <span>
#include <vector>

#include "machine.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::cuda {

struct Held {
  int gpu = 0;
  internal::Operand tensor;
};

/// Brings tensors from any process's GPUs to the host of every process. The local ones must be
/// complete, and their compute streams idle.
std::vector<Array> fetch(Machine& machine, std::span<const Held> tensors, const Activity& activity);

}  // namespace twinrank::cuda
