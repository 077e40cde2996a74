#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "world.h"

namespace twinrank::internal {

/// Lets one thread run at a time: a rank's, or the one that calls `resume`. Once the run is
/// stopped, whatever would wait throws Stopped.
class ThreadScheduler final : public Driver {
 public:
  explicit ThreadScheduler(int ranks) : rank_wakers_(ranks), has_left_(ranks) {}

  void resume(int rank) override;
  void suspend(int rank) override;

  void await_first(int rank);
  /// The rank needs no more turns.
  void leave(int rank);
  void stop();
  /// Stops, and gives each rank that has not left a last turn in which to do so.
  void drain();

 private:
  using Lock = std::unique_lock<std::mutex>;
  static constexpr int kScheduler = -1;

  void lend(Lock& lock, int rank);
  void await(Lock& lock, int rank);
  void hand_back();

  std::mutex mutex_;
  std::condition_variable scheduler_waker_;
  std::vector<std::condition_variable> rank_wakers_;
  std::vector<bool> has_left_;
  int holder_ = kScheduler;
  bool is_stopped_ = false;
};

}  // namespace twinrank::internal
