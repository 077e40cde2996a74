// Finds a trace's peak memory, by sweeping through each program (one rank's steps) with a running
// total of the bytes allocated.

#include "twinrank/core/internal/trace/memory_use.h"

#include <algorithm>
#include <vector>

#include "twinrank/core/internal/format.h"

namespace twinrank::trace {
namespace {

/// Raises `use.peak_bytes` and `use.last_step_bytes` to this program's, where those are higher.
/// `freed_bytes[i]` is the memory freed just before step i. The vector is scratch space, which is
/// passed in so that all programs reuse it.
void update_peak_bytes(const Program& program, std::vector<std::int64_t>& freed_bytes,
                       MemoryUse& use) {
  // The sweep goes one past the last step, so that it counts the inputs of a rank with no steps.
  const std::size_t positions = program.steps.size() + 1;
  freed_bytes.assign(positions, 0);
  std::int64_t held_bytes = 0;
  // Allocations are in order of their first step, so one pass over them is enough.
  auto next = program.allocations.begin();
  for (std::size_t step = 0; step < positions; ++step) {
    held_bytes -= freed_bytes[step];
    for (; next != program.allocations.end() && next->first_step == step; ++next) {
      held_bytes += next->size_bytes();
      if (held_bytes > internal::kMostHeldBytes) {
        internal::refuse("rank {} holds over 2^62 bytes; use smaller sizes", program.first_rank);
      }
      if (next->end_step < positions) freed_bytes[next->end_step] += next->size_bytes();
    }
    use.peak_bytes = std::max(use.peak_bytes, held_bytes);
    if (step + 1 == program.steps.size()) {
      use.last_step_bytes = std::max(use.last_step_bytes, held_bytes);
    }
  }
}

void update_largest_tensor(const Program& program, MemoryUse::Tensor& largest) {
  for (const Allocation& allocation : program.allocations) {
    if (allocation.elements > largest.elements && allocation.first_step < program.steps.size()) {
      largest = {allocation.elements, program.first_rank,
                 program.steps[allocation.first_step].call_site};
    }
  }
}

}  // namespace

MemoryUse memory_use_of(const internal::TraceData& trace) {
  MemoryUse use;
  std::vector<std::int64_t> freed_bytes;
  for (const Program& program : trace.programs) {
    update_peak_bytes(program, freed_bytes, use);
    update_largest_tensor(program, use.largest);
  }
  return use;
}

std::int64_t peak_bytes_of(const Program& program) {
  MemoryUse use;
  std::vector<std::int64_t> freed_bytes;
  update_peak_bytes(program, freed_bytes, use);
  return use.peak_bytes;
}

}  // namespace twinrank::trace
