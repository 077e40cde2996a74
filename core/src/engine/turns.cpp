#include "turns.h"

#include "twinrank/core/internal/hosted.h"

namespace twinrank::internal {

void Turns::resume(int rank) {
  Lock lock(mutex_);
  if (!is_stopped_) lend(lock, rank);
  if (is_stopped_) throw Stopped();
}

void Turns::suspend(int rank) {
  Lock lock(mutex_);
  if (is_stopped_) throw Stopped();
  hand_back();
  await(lock, rank);
}

void Turns::await_first(int rank) {
  Lock lock(mutex_);
  await(lock, rank);
}

void Turns::leave(int rank) {
  const Lock lock(mutex_);
  has_left_[rank] = true;
  if (holder_ == rank) hand_back();
}

void Turns::stop() {
  const Lock lock(mutex_);
  is_stopped_ = true;
}

void Turns::drain() {
  Lock lock(mutex_);
  is_stopped_ = true;
  for (int rank = 0; rank < std::ssize(has_left_); ++rank) {
    if (!has_left_[rank]) lend(lock, rank);
  }
}

void Turns::lend(Lock& lock, int rank) {
  holder_ = rank;
  rank_wakers_[rank].notify_one();
  scheduler_waker_.wait(lock, [&] { return holder_ == kScheduler; });
}

void Turns::await(Lock& lock, int rank) {
  rank_wakers_[rank].wait(lock, [&] { return holder_ == rank; });
  if (is_stopped_) throw Stopped();
}

void Turns::hand_back() {
  holder_ = kScheduler;
  scheduler_waker_.notify_one();
}

}  // namespace twinrank::internal
