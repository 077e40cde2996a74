#pragma once

#include <cstdint>
#include <map>

#include "interpreter/shared_memory.h"

namespace twinrank::emulator {

/// One block's mbarriers, by their addresses in shared memory. A phase ends when no arrival and no
/// expected byte is outstanding. The functions throw Violation for a misuse or a race.
class Mbarriers {
 public:
  explicit Mbarriers(SharedMemory& shared) : shared_(&shared) {}

  void start_block() { barriers_.clear(); }
  /// The number of phases of all barriers that have ended so far.
  std::uint64_t ended_phases() const { return ended_phases_; }

  void initialize(std::uint32_t address, int thread, std::int64_t arrivals);
  void arrive(std::uint32_t address, int thread, std::int64_t expected_bytes);
  /// Records a TMA copy to the bytes at `to`, and counts them as landed.
  void complete_copy(std::uint32_t address, int thread, std::uint32_t to, unsigned size_bytes);
  /// Whether a wait would return. It does for an unknown address too, so that `pass` reports it.
  bool has_ended(std::uint32_t address, unsigned parity) const;
  /// Orders the thread after the last phase that has ended.
  void pass(std::uint32_t address, int thread);

 private:
  struct Barrier {
    int number = 0;
    std::int64_t arrivals = 0;
    std::int64_t pending_arrivals = 0;
    std::int64_t pending_bytes = 0;
    unsigned parity = 0;
    /// What the arrivals and copies have published so far, and by the end of the last phase.
    ClockedRaces::Clock published, ended;
  };

  Barrier& use(std::uint32_t address, int thread);
  void end_phase_if_complete(Barrier& barrier);

  SharedMemory* shared_;
  std::map<std::uint32_t, Barrier> barriers_;
  std::uint64_t ended_phases_ = 0;
};

}  // namespace twinrank::emulator
