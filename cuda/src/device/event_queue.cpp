// Tracks the work that is queued on this process's GPUs with CUDA events. The host waits by polling
// those events, so that a wait can time out.

#include "device/event_queue.h"

namespace twinrank::cuda {
namespace {

/// How many operations the host may run ahead, which is enough to keep a GPU busy. Without a limit
/// the driver's launch queue could fill up behind a dead peer, and a launch would block with no
/// timeout.
constexpr std::size_t kMaxPendingPerGpu = 128;

}  // namespace

EventQueue::EventQueue(Watchdog& watchdog, int gpus)
    : watchdog_(&watchdog), max_pending_(kMaxPendingPerGpu * gpus) {}

EventId EventQueue::record(Gpu& gpu, cudaStream_t stream, const Activity& activity) {
  Event event = gpu.take_event();
  check(cudaEventRecord(event.get(), stream), "recording an event");
  pending_.push_back({&gpu, std::move(event), activity});
  if (pending_.size() > max_pending_) {
    wait(oldest_);
    retire_oldest();
  }
  return oldest_ + std::ssize(pending_) - 1;
}

void EventQueue::stream_wait(cudaStream_t stream, EventId id) const {
  if (id < oldest_) return;
  check(cudaStreamWaitEvent(stream, pending_[id - oldest_].event.get()), "joining two streams");
}

void EventQueue::wait(EventId id) {
  // Each older event that finishes restarts the timeout, so a long queue that is still moving does
  // not time out.
  if (id >= oldest_) watchdog_->note_progress(pending_.front().activity);
  while (!has_finished(id)) {
    if (oldest_ < id && has_finished(oldest_)) {
      retire_oldest();
      watchdog_->note_progress(pending_.front().activity);
    } else {
      if (check_health_) check_health_(pending_.front().activity);
      watchdog_->pause_or_time_out();
    }
  }
}

void EventQueue::drain() {
  while (!pending_.empty()) {
    wait(oldest_);
    retire_oldest();
  }
}

bool EventQueue::has_finished(EventId id) const {
  if (id < oldest_) return true;
  const Entry& entry = pending_[id - oldest_];
  const cudaError_t status = cudaEventQuery(entry.event.get());
  if (status == cudaErrorNotReady) return false;
  // CUDA reports a kernel's error asynchronously, so the message reads "failed in or after" the
  // oldest unfinished operation.
  if (status != cudaSuccess) check(status, "or after " + pending_.front().activity.text());
  return true;
}

void EventQueue::retire_oldest() {
  pending_.front().gpu->recycle_event(std::move(pending_.front().event));
  pending_.pop_front();
  ++oldest_;
}

}  // namespace twinrank::cuda
