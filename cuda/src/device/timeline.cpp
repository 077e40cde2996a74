#include "device/timeline.h"

namespace twinrank::cuda {
namespace {

/// The driver's own queues are not much deeper, and a launch that finds them full blocks for as
/// long as a dead peer holds the GPU. This is far enough ahead to keep a GPU busy.
constexpr std::size_t kMostPendingAGpu = 128;

}  // namespace

Timeline::Timeline(Watch& watch, int gpus)
    : watch_(&watch), most_pending_(kMostPendingAGpu * gpus) {}

Ticket Timeline::record(Gpu& gpu, cudaStream_t stream, const Activity& activity) {
  Event event = gpu.take_event();
  check(cudaEventRecord(event.get(), stream), "recording an event");
  pending_.push_back({&gpu, std::move(event), activity});
  if (pending_.size() > most_pending_) {
    wait(oldest_);
    retire_oldest();
  }
  return oldest_ + std::ssize(pending_) - 1;
}

void Timeline::make_wait(cudaStream_t stream, Ticket ticket) const {
  if (ticket < oldest_) return;
  check(cudaStreamWaitEvent(stream, pending_[ticket - oldest_].event.get()), "joining two streams");
}

void Timeline::wait(Ticket ticket) {
  if (ticket >= oldest_) watch_->note(pending_.front().activity);
  while (!has_finished(ticket)) {
    if (oldest_ < ticket && has_finished(oldest_)) {
      retire_oldest();
      watch_->note(pending_.front().activity);
    } else {
      if (check_health_) check_health_(pending_.front().activity);
      watch_->idle();
    }
  }
}

void Timeline::drain() {
  while (!pending_.empty()) {
    wait(oldest_);
    retire_oldest();
  }
}

bool Timeline::has_finished(Ticket ticket) const {
  if (ticket < oldest_) return true;
  const Entry& entry = pending_[ticket - oldest_];
  const cudaError_t status = cudaEventQuery(entry.event.get());
  if (status == cudaErrorNotReady) return false;
  if (status != cudaSuccess) check(status, "or after " + pending_.front().activity.text());
  return true;
}

void Timeline::retire_oldest() {
  pending_.front().gpu->keep_event(std::move(pending_.front().event));
  pending_.pop_front();
  ++oldest_;
}

}  // namespace twinrank::cuda
