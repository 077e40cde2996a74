#pragma once

// The detector of races in shared memory for kernels with mbarriers, TMA or wgmma. An mbarrier
// orders only the threads that arrive at it and wait for it, so each thread has a vector clock.
//
// TMA and wgmma access memory through the *async proxy*. They see a thread's ordinary write only
// if that thread has since run fence.proxy.async, and the fence is ordered before the access.

#include <cstdint>
#include <span>
#include <vector>

#include "interpreter/lanes.h"

namespace twinrank::emulator {

/// wgmma reads shared memory in chunks of this size.
constexpr unsigned kChunkBytes = 16;

class ClockedRaces {
 public:
  /// For each thread, the time before which its accesses are known to have happened. Then, for
  /// each thread, the time of its last known proxy fence. Then, for each mbarrier, the time before
  /// which the TMA copies that report to it are known to have landed.
  using Clock = std::vector<std::uint32_t>;
  static constexpr int kMaxMbarriers = 32;

  /// A cell has 2^cell_shift bytes.
  ClockedRaces(std::size_t cells, int cell_shift, int warps);

  /// Forgets all earlier accesses.
  void start_block() { block_start_ = ++time_; }
  void pass_barrier() { synchronize(0, warps_); }
  void pass_warp_barrier(int warp) { synchronize(warp, 1); }
  void fence_proxy(int thread) { known_[thread][threads_ + thread] = ++time_; }

  Clock empty_clock() const { return Clock((2 * threads_) + kMaxMbarriers); }
  /// Adds a thread's accesses so far, and all that it knows of, to `clock`.
  void release(int thread, Clock& clock);
  void acquire(int thread, const Clock& clock);

  // Each of these functions throws Violation for a race, or for a missing proxy fence.

  /// An ordinary access.
  void access(std::uint32_t address, unsigned size_bytes, int thread, bool writes);
  /// Checks that TMA, started by `thread`, sees the last write to these bytes.
  void require_visible_to_tma(std::uint32_t address, unsigned size_bytes, int thread) const;
  /// A TMA copy, which is known to have landed only through `clock`, that of mbarrier `number`.
  void write_by_tma(std::uint32_t address, unsigned size_bytes, int thread, int number,
                    Clock& clock);
  /// A wgmma may read its chunks at any time between these two calls. The first gives `since`.
  std::uint32_t start_wgmma_reads(std::span<const std::uint32_t> chunks, int warp);
  void finish_wgmma_reads(std::span<const std::uint32_t> chunks, int warp, std::uint32_t since);

 private:
  struct Write {
    bool operator==(const Write&) const = default;

    std::uint32_t time = 0;
    /// The writer's entry in a Clock: a thread, or the mbarrier of a TMA copy.
    int author = 0;
  };

  /// The latest reads of one cell by one warp.
  struct Reads {
    bool operator==(const Reads&) const = default;

    std::uint32_t time = 0;
    Mask lanes = 0;
  };

  void synchronize(int first_warp, int warps);
  bool knows(int thread, int author, std::uint32_t time) const;
  void require_written(std::size_t cell, int thread, bool through_proxy) const;
  void require_read(std::size_t cell, int thread, int warp) const;
  void overwrite(std::uint32_t address, unsigned size_bytes, int thread, int author);
  Reads& reads_of(std::size_t cell, int warp) { return reads_[(warp * writes_.size()) + cell]; }

  int cell_shift_;
  int warps_;
  int threads_;
  std::vector<Write> writes_;
  /// Indexed by the warp, and then by the cell.
  std::vector<Reads> reads_;
  std::vector<Clock> known_;
  /// A logical clock, which advances whenever a thread publishes its accesses.
  std::uint32_t time_ = 0;
  std::uint32_t block_start_ = 0;
  /// The time of each warp's latest barrier of either kind.
  std::vector<std::uint32_t> warp_barrier_time_;
};

}  // namespace twinrank::emulator
