#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "interpreter/clocked_races.h"

namespace twinrank::emulator {

struct Access {
  bool writes = false;
  /// Whether the access is atomic or volatile. Two such accesses do not race with each other.
  bool strong = false;
};

/// An emulated thread block's shared memory, with a race detector. The memory is divided into cells
/// of a few bytes, and each cell records its last write and its last reads. Two accesses race if
/// one writes and no barrier orders them, so a race is found whichever thread happened to run
/// first. Only barriers order accesses here, so an asynchronous kernel uses ClockedRaces instead.
class SharedMemory {
 public:
  /// `cell_bytes` is a power of two, and no access may be smaller.
  SharedMemory(std::size_t size_bytes, unsigned cell_bytes);

  /// Switches to the detector for asynchronous kernels, for blocks of `warps` warps.
  void use_clocks(int warps) { clocks_.emplace(cells_.size(), cell_shift_, warps); }
  /// Only an asynchronous kernel's instructions call this function.
  ClockedRaces& clocks() { return clocks_.value(); }  // NOLINT(bugprone-unchecked-optional-access)

  /// Fills the memory with 0xff bytes, which read as NaN, and orders all earlier accesses.
  void start_block();
  /// Records a __syncthreads, which also counts as a __syncwarp in every warp.
  void pass_barrier() {
    barrier_time_ = ++time_;
    warp_barrier_time_.fill(barrier_time_);
    if (clocks_) clocks_->pass_barrier();
  }
  /// Records a __syncwarp.
  void pass_warp_barrier(int warp) {
    warp_barrier_time_[warp] = ++time_;
    if (clocks_) clocks_->pass_warp_barrier(warp);
  }

  /// Returns bytes without recording an access. Throws Violation for an overrun.
  std::byte* unrecorded(std::uint32_t address, unsigned size_bytes) {
    if (std::size_t{address} + size_bytes > bytes_.size()) report_overrun(address, size_bytes);
    return &bytes_[address];
  }

  /// Records an access and returns its bytes. Throws Violation for an overrun or a race.
  std::byte* at(std::uint32_t address, unsigned size_bytes, int thread, Access access) {
    std::byte* bytes = unrecorded(address, size_bytes);
    if (clocks_) {
      clocks_->access(address, size_bytes, thread, access.writes);
      return bytes;
    }
    const AccessRecord now{time_, static_cast<std::int16_t>(thread), access.strong};
    for (unsigned i = address >> cell_shift_; i < (address + size_bytes) >> cell_shift_; ++i) {
      Cell& cell = cells_[i];
      if (conflict(cell.write, now)) report_race(i, now, access.writes, cell.write, /*wrote=*/true);
      if (access.writes) {
        if (conflict(cell.read, now))
          report_race(i, now, /*writes=*/true, cell.read, /*wrote=*/false);
        cell.write = now;
      } else {
        cell.read = happens_before(cell.read, now) ? now : merged(cell.read, now);
      }
    }
    return bytes;
  }

 private:
  struct AccessRecord {
    int warp() const { return thread / kWarpLanes; }

    std::uint32_t time = 0;
    std::int16_t thread = 0;
    bool strong = false;
    /// A record can stand for several unordered reads. These flags say whether other threads read
    /// the cell too, and whether any of those threads was in another warp.
    bool other_lanes : 1 = false;
    bool other_warps : 1 = false;
  };

  struct Cell {
    AccessRecord write, read;
  };

  /// Accesses are ordered by a block barrier, by a __syncwarp within one warp, or by being in the
  /// same thread.
  bool happens_before(AccessRecord earlier, AccessRecord now) const {
    if (earlier.time < barrier_time_) return true;
    if (earlier.other_warps || earlier.warp() != now.warp()) return false;
    return earlier.time < warp_barrier_time_[now.warp()] ||
           (earlier.thread == now.thread && !earlier.other_lanes);
  }
  bool conflict(AccessRecord earlier, AccessRecord now) const {
    return !happens_before(earlier, now) && !(earlier.strong && now.strong);
  }
  /// One record that stands for two reads that nothing orders.
  static AccessRecord merged(AccessRecord earlier, AccessRecord now) {
    return {.time = now.time,
            .thread = earlier.thread,
            .strong = earlier.strong && now.strong,
            .other_lanes = true,
            .other_warps = earlier.other_warps || earlier.warp() != now.warp()};
  }

  [[noreturn]] void report_overrun(std::uint32_t address, unsigned size_bytes) const;
  [[noreturn]] void report_race(unsigned cell, AccessRecord now, bool writes, AccessRecord earlier,
                                bool wrote) const;

  std::vector<std::byte> bytes_;
  int cell_shift_;
  std::vector<Cell> cells_;
  std::optional<ClockedRaces> clocks_;
  /// A logical clock, which advances at each __syncthreads and __syncwarp.
  std::uint32_t time_ = 0;
  /// The time of the latest __syncthreads, and of each warp's latest barrier of either kind.
  std::uint32_t barrier_time_ = 0;
  std::array<std::uint32_t, kMaxBlockThreads / kWarpLanes> warp_barrier_time_{};
};

}  // namespace twinrank::emulator
