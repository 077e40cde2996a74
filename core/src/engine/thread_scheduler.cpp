// Lets the ranks' threads run one at a time. `running_` says whose turn it is, and every other
// thread waits on its own condition variable, so a switch wakes exactly one thread.

#include "thread_scheduler.h"

#include "twinrank/core/internal/hosted.h"

namespace twinrank::internal {

void ThreadScheduler::resume(int rank) {
  Lock lock(mutex_);
  if (!is_stopped_) run_rank(lock, rank);
  // The run may also have been stopped while the rank ran.
  if (is_stopped_) throw Stopped();
}

void ThreadScheduler::suspend(int rank) {
  Lock lock(mutex_);
  if (is_stopped_) throw Stopped();
  yield_to_scheduler();
  wait_until_scheduled(lock, rank);
}

void ThreadScheduler::wait_to_start(int rank) {
  Lock lock(mutex_);
  wait_until_scheduled(lock, rank);
}

void ThreadScheduler::mark_finished(int rank) {
  const Lock lock(mutex_);
  has_finished_[rank] = true;
  if (running_ == rank) yield_to_scheduler();
}

void ThreadScheduler::stop() {
  const Lock lock(mutex_);
  is_stopped_ = true;
}

void ThreadScheduler::drain() {
  Lock lock(mutex_);
  is_stopped_ = true;
  for (int rank = 0; rank < std::ssize(has_finished_); ++rank) {
    if (!has_finished_[rank]) run_rank(lock, rank);
  }
}

void ThreadScheduler::run_rank(Lock& lock, int rank) {
  running_ = rank;
  rank_conditions_[rank].notify_one();
  scheduler_condition_.wait(lock, [&] { return running_ == kScheduler; });
}

void ThreadScheduler::wait_until_scheduled(Lock& lock, int rank) {
  rank_conditions_[rank].wait(lock, [&] { return running_ == rank; });
  if (is_stopped_) throw Stopped();
}

void ThreadScheduler::yield_to_scheduler() {
  running_ = kScheduler;
  scheduler_condition_.notify_one();
}

}  // namespace twinrank::internal
