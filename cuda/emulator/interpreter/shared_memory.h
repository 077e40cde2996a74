#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace twinrank::emulator {

constexpr int kWarpLanes = 32;
constexpr int kMostBlockThreads = 1024;

struct Access {
  bool writes = false;
  /// Atomic or volatile. Two such accesses may meet.
  bool strong = false;
};

/// A block's shared memory. It remembers who last wrote and read each cell, and so finds a race
/// whichever way the threads happened to run.
class SharedMemory {
 public:
  /// `cell_bytes` is a power of two that no access is smaller than.
  SharedMemory(std::size_t size_bytes, unsigned cell_bytes);

  void start_block();
  void pass_barrier() { ordered_before_.fill(barrier_time_ = ++time_); }
  void pass_warp_barrier(int warp) { ordered_before_[warp] = ++time_; }

  /// Throws Violation for an overrun or a race.
  std::byte* at(std::uint32_t address, unsigned size_bytes, int thread, Access access) {
    if (std::size_t{address} + size_bytes > bytes_.size()) report_overrun(address, size_bytes);
    const Mark now{time_, static_cast<std::int16_t>(thread), access.strong};
    for (unsigned i = address >> cell_shift_; i < (address + size_bytes) >> cell_shift_; ++i) {
      Cell& cell = cells_[i];
      if (conflict(cell.write, now)) report_race(i, now, access.writes, cell.write, true);
      if (access.writes) {
        if (conflict(cell.read, now)) report_race(i, now, true, cell.read, false);
        cell.write = now;
      } else {
        cell.read = is_before(cell.read, now) ? now : merged(cell.read, now);
      }
    }
    return &bytes_[address];
  }

 private:
  struct Mark {
    int warp() const { return thread / kWarpLanes; }

    std::uint32_t time = 0;
    std::int16_t thread = 0;
    bool strong = false;
    /// For reads: whether other lanes of that warp took part, and whether other warps did.
    bool other_lanes : 1 = false;
    bool other_warps : 1 = false;
  };

  struct Cell {
    Mark write, read;
  };

  bool is_before(Mark earlier, Mark now) const {
    if (earlier.time < barrier_time_) return true;
    if (earlier.other_warps || earlier.warp() != now.warp()) return false;
    return earlier.time < ordered_before_[now.warp()] ||
           (earlier.thread == now.thread && !earlier.other_lanes);
  }
  bool conflict(Mark earlier, Mark now) const {
    return !is_before(earlier, now) && !(earlier.strong && now.strong);
  }
  static Mark merged(Mark earlier, Mark now) {
    return {now.time, earlier.thread, earlier.strong && now.strong, true,
            earlier.other_warps || earlier.warp() != now.warp()};
  }

  [[noreturn]] void report_overrun(std::uint32_t address, unsigned size_bytes) const;
  [[noreturn]] void report_race(unsigned cell, Mark now, bool writes, Mark earlier,
                                bool wrote) const;

  std::vector<std::byte> bytes_;
  int cell_shift_;
  std::vector<Cell> cells_;
  /// Time advances at each barrier of either kind.
  std::uint32_t time_ = 0;
  std::uint32_t barrier_time_ = 0;
  std::array<std::uint32_t, kMostBlockThreads / kWarpLanes> ordered_before_{};
};

}  // namespace twinrank::emulator
