#pragma once

#include <cstdint>

#include "twinrank/core/internal/trace/program.h"

namespace twinrank::trace {

/// The GPU memory that a trace's ranks use. It is counted in program order, as PyTorch's allocator
/// counts it: the host allocates and frees as it issues steps (kernels and communication calls),
/// without waiting for the GPU to run them.
struct MemoryUse {
  struct Tensor {
    std::int64_t elements = 0;
    int rank = 0;
    /// The call site of the first step during which the rank holds the tensor.
    Index call_site = 0;
  };

  /// The most that any rank holds at once.
  std::int64_t peak_bytes = 0;
  /// The most that any rank holds during its last step.
  std::int64_t last_step_bytes = 0;
  /// The tensor with the most elements.
  Tensor largest;
};

/// Throws InputError if a rank holds more than kMostHeldBytes.
MemoryUse memory_use_of(const internal::TraceData& trace);
std::int64_t peak_bytes_of(const Program& program);

}  // namespace twinrank::trace
