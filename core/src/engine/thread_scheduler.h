#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "world.h"

namespace twinrank::internal {

/// Schedules ranks that are threads as if they were fibers. Exactly one thread runs at a time:
/// either one rank's, or the scheduler's, which calls `resume`. Once the run has been stopped, any
/// call that would block throws Stopped.
class ThreadScheduler final : public Driver {
 public:
  explicit ThreadScheduler(int ranks) : rank_conditions_(ranks), has_finished_(ranks) {}

  void resume(int rank) override;
  void suspend(int rank) override;

  /// Blocks a rank's thread until the rank is resumed for the first time.
  void wait_to_start(int rank);
  /// The rank will never be resumed again.
  void mark_finished(int rank);
  void stop();
  /// Stops the run, and resumes each unfinished rank once more so that it can unwind.
  void drain();

 private:
  using Lock = std::unique_lock<std::mutex>;
  static constexpr int kScheduler = -1;

  void run_rank(Lock& lock, int rank);
  void wait_until_scheduled(Lock& lock, int rank);
  void yield_to_scheduler();

  std::mutex mutex_;
  std::condition_variable scheduler_condition_;
  std::vector<std::condition_variable> rank_conditions_;
  std::vector<bool> has_finished_;
  /// The rank whose thread may run, or kScheduler.
  int running_ = kScheduler;
  bool is_stopped_ = false;
};

}  // namespace twinrank::internal
