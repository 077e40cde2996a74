#pragma once

// The GPU memory of a script's fullest rank: how much, for what, and from which lines.

#include <optional>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// Assumed, for the CUDA context and NCCL's buffers, which the allocator does not see.
constexpr std::int64_t kBytesOutsideAllocator = std::int64_t{2} << 30;

struct MemoryProfile {
  struct Level {
    std::int64_t allocated_bytes = 0;
    std::int64_t reserved_bytes = 0;
  };

  /// The first allocation that the GPU has no room for.
  struct OutOfMemory {
    trace::Index call_site = trace::kNone;
    std::int64_t size_bytes = 0;
  };

  int rank = 0;
  /// What the allocator can have.
  std::int64_t capacity_bytes = 0;
  Level peak;
  std::optional<OutOfMemory> out_of_memory;
  /// For each of the rank's steps, and one past the last.
  std::vector<Level> by_step;
  /// The bytes of the tensors that are live when most is allocated, largest first. Modules that
  /// differ only in a number, such as a model's layers, count as one.
  std::vector<Part> by_kind, by_module, by_line;
};

MemoryProfile profile_memory(const internal::TraceData& trace, const Gpu& gpu);

}  // namespace twinrank::simulate
