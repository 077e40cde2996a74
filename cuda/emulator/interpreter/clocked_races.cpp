// Finds races in the shared memory of asynchronous kernels. A box or an operand spans thousands of
// cells with the same history, so each loop checks a record only if it differs from the last.

#include "interpreter/clocked_races.h"

#include <fmt/format.h>

#include <algorithm>

#include "settings.h"

namespace twinrank::emulator {
namespace {

void join_clock(ClockedRaces::Clock& into, const ClockedRaces::Clock& other) {
  std::ranges::transform(into, other, into.begin(), [](auto a, auto b) { return std::max(a, b); });
}

}  // namespace

ClockedRaces::ClockedRaces(std::size_t cells, int cell_shift, int warps)
    : cell_shift_(cell_shift),
      warps_(warps),
      threads_(warps * kWarpLanes),
      writes_(cells),
      reads_(cells * warps),
      known_(threads_, empty_clock()),
      warp_barrier_time_(warps) {}

void ClockedRaces::release(int thread, Clock& clock) {
  known_[thread][thread] = ++time_;
  join_clock(clock, known_[thread]);
}

void ClockedRaces::acquire(int thread, const Clock& clock) { join_clock(known_[thread], clock); }

void ClockedRaces::synchronize(int first_warp, int warps) {
  const int first = first_warp * kWarpLanes;
  Clock all = empty_clock();
  for (int i = 0; i < warps * kWarpLanes; ++i) release(first + i, all);
  std::fill_n(known_.begin() + first, warps * kWarpLanes, all);
  std::fill_n(warp_barrier_time_.begin() + first_warp, warps, time_);
}

bool ClockedRaces::knows(int thread, int author, std::uint32_t time) const {
  return time < block_start_ || author == thread || time < known_[thread][author];
}

void ClockedRaces::require_written(std::size_t cell, int thread, bool through_proxy) const {
  const auto [time, author] = writes_[cell];
  const bool is_by_tma = author >= threads_;
  if (!knows(thread, author, time)) {
    throw Violation(fmt::format(
        "a race in shared memory: thread {} uses byte {}, which {} wrote, with no barrier or "
        "mbarrier between the accesses",
        thread, cell << cell_shift_, is_by_tma ? "a TMA copy" : fmt::format("thread {}", author)));
  }
  if (through_proxy && !is_by_tma && !knows(thread, threads_ + author, time)) {
    throw Violation(
        fmt::format("the async proxy uses byte {} of shared memory, which thread {} wrote with no "
                    "fence.proxy.async after the write and before the barrier",
                    cell << cell_shift_, author));
  }
}

void ClockedRaces::require_read(std::size_t cell, int thread, int warp) const {
  const Reads reads = reads_[(warp * writes_.size()) + cell];
  for_each_lane(reads.lanes, [&](int lane) {
    const int reader = (warp * kWarpLanes) + lane;
    if (knows(thread, reader, reads.time)) return;
    throw Violation(fmt::format(
        "a race in shared memory: thread {} overwrites byte {}, which thread {} read, with no "
        "barrier or mbarrier between the accesses",
        thread, cell << cell_shift_, reader));
  });
}

void ClockedRaces::overwrite(std::uint32_t address, unsigned size_bytes, int thread, int author) {
  const std::size_t first = address >> cell_shift_;
  const std::size_t end = (address + size_bytes) >> cell_shift_;
  for (int warp = 0; warp < warps_; ++warp) {
    for (std::size_t cell = first; cell < end; ++cell) {
      if (cell == first || reads_of(cell, warp) != reads_of(cell - 1, warp))
        require_read(cell, thread, warp);
    }
  }
  Write checked;
  for (std::size_t cell = first; cell < end; ++cell) {
    if (writes_[cell] != checked) require_written(cell, thread, /*through_proxy=*/author != thread);
    checked = writes_[cell];
    writes_[cell] = {time_, author};
  }
}

void ClockedRaces::access(std::uint32_t address, unsigned size_bytes, int thread, bool writes) {
  if (writes) {
    overwrite(address, size_bytes, thread, thread);
    return;
  }
  const int warp = thread / kWarpLanes;
  for (std::size_t cell = address >> cell_shift_; cell < (address + size_bytes) >> cell_shift_;
       ++cell) {
    require_written(cell, thread, /*through_proxy=*/false);
    Reads& reads = reads_of(cell, warp);
    // This read stands for those that a barrier has ordered before it.
    const Mask unordered = reads.time < warp_barrier_time_[warp] ? 0 : reads.lanes;
    reads = {time_, unordered | (Mask{1} << (thread % kWarpLanes))};
  }
}

void ClockedRaces::require_visible_to_tma(std::uint32_t address, unsigned size_bytes,
                                          int thread) const {
  for (std::size_t cell = address >> cell_shift_; cell < (address + size_bytes) >> cell_shift_;
       ++cell)
    require_written(cell, thread, /*through_proxy=*/true);
}

void ClockedRaces::write_by_tma(std::uint32_t address, unsigned size_bytes, int thread, int number,
                                Clock& clock) {
  const int author = (2 * threads_) + number;
  overwrite(address, size_bytes, thread, author);
  clock[author] = ++time_;
}

std::uint32_t ClockedRaces::start_wgmma_reads(std::span<const std::uint32_t> chunks, int warp) {
  Write checked;
  for (const std::uint32_t chunk : chunks) {
    for (std::size_t cell = chunk >> cell_shift_; cell < (chunk + kChunkBytes) >> cell_shift_;
         ++cell) {
      if (writes_[cell] == checked) continue;
      checked = writes_[cell];
      for (int lane = 0; lane < kWarpLanes; ++lane)
        require_written(cell, (warp * kWarpLanes) + lane, /*through_proxy=*/true);
    }
  }
  return ++time_;
}

void ClockedRaces::finish_wgmma_reads(std::span<const std::uint32_t> chunks, int warp,
                                      std::uint32_t since) {
  for (const std::uint32_t chunk : chunks) {
    for (std::size_t cell = chunk >> cell_shift_; cell < (chunk + kChunkBytes) >> cell_shift_;
         ++cell) {
      if (writes_[cell].time >= since) {
        throw Violation(fmt::format(
            "a race in shared memory: byte {} was overwritten while a wgmma that reads it was in "
            "flight",
            cell << cell_shift_));
      }
      reads_of(cell, warp) = {time_, kAllLanes};
    }
  }
}

}  // namespace twinrank::emulator
