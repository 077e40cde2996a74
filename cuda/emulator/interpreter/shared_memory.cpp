// The rarely run parts of an emulated block's shared memory: its set-up, and its error reports.

#include "interpreter/shared_memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "interpreter/global_memory.h"
#include "settings.h"

namespace twinrank::emulator {

SharedMemory::SharedMemory(std::size_t size_bytes, unsigned cell_bytes)
    : bytes_(size_bytes),
      cell_shift_(std::countr_zero(cell_bytes)),
      cells_(size_bytes / cell_bytes) {}

void SharedMemory::start_block() {
  // A block must not rely on what the previous block left, and cannot race with that block.
  std::ranges::fill(bytes_, kPoison);
  if (clocks_) clocks_->start_block();
  pass_barrier();
}

void SharedMemory::report_overrun(std::uint32_t address, unsigned size_bytes) const {
  throw Violation(fmt::format("out of bounds: {} bytes at offset {} of {} bytes of shared memory",
                              size_bytes, address, bytes_.size()));
}

void SharedMemory::report_race(unsigned cell, AccessRecord now, bool writes, AccessRecord earlier,
                               bool wrote) const {
  throw Violation(fmt::format(
      "a race in shared memory: thread {} {} byte {}, which thread {}{} {}, with no barrier "
      "between the accesses",
      now.thread, writes ? "writes" : "reads", cell << cell_shift_, earlier.thread,
      earlier.other_lanes ? " and others" : "", wrote ? "wrote" : "read"));
}

}  // namespace twinrank::emulator
