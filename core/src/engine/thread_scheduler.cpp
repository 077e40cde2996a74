#include "thread_scheduler.h"

#include "twinrank/core/internal/hosted.h"

namespace twinrank::internal {

void ThreadScheduler::resume(int rank) {
  Lock lock(mutex_);
  if (!is_stopped_) lend(lock, rank);
  if (is_stopped_) throw Stopped();
}

void ThreadScheduler::suspend(int rank) {
  Lock lock(mutex_);
  if (is_stopped_) throw Stopped();
  hand_back();
  await(lock, rank);
}

void ThreadScheduler::await_first(int rank) {
  Lock lock(mutex_);
  await(lock, rank);
}

void ThreadScheduler::leave(int rank) {
  const Lock lock(mutex_);
  has_left_[rank] = true;
  if (holder_ == rank) hand_back();
}

void ThreadScheduler::stop() {
  const Lock lock(mutex_);
  is_stopped_ = true;
}

void ThreadScheduler::drain() {
  Lock lock(mutex_);
  is_stopped_ = true;
  for (int rank = 0; rank < std::ssize(has_left_); ++rank) {
    if (!has_left_[rank]) lend(lock, rank);
  }
}

void ThreadScheduler::lend(Lock& lock, int rank) {
  holder_ = rank;
  rank_wakers_[rank].notify_one();
  scheduler_waker_.wait(lock, [&] { return holder_ == kScheduler; });
}

void ThreadScheduler::await(Lock& lock, int rank) {
  rank_wakers_[rank].wait(lock, [&] { return holder_ == rank; });
  if (is_stopped_) throw Stopped();
}

void ThreadScheduler::hand_back() {
  holder_ = kScheduler;
  scheduler_waker_.notify_one();
}

}  // namespace twinrank::internal
