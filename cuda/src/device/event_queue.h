#pragma once

#include <cstdint>
#include <deque>
#include <functional>

#include "device/gpu.h"
#include "watchdog.h"

namespace twinrank::cuda {

/// Identifies one recorded event. Ids increase in the order of recording, across all streams.
using EventId = std::int64_t;

/// One CUDA event for each piece of work that is queued on this process's GPUs and not yet known to
/// have finished. Work depends only on earlier work, so a timeout blames the oldest unfinished
/// event.
class EventQueue {
 public:
  EventQueue(Watchdog& watchdog, int gpus);

  /// Runs while the host waits, and throws if a peer is known to have failed. `oldest` names the
  /// oldest unfinished work.
  using HealthCheck = std::function<void(const Activity& oldest)>;
  void set_health_check(HealthCheck check) { check_health_ = std::move(check); }

  /// Records an event after the work queued so far on `stream`. Blocks if the host is too far
  /// ahead. `activity` names that work in error messages.
  EventId record(Gpu& gpu, cudaStream_t stream, const Activity& activity);
  /// As cudaStreamWaitEvent: later work on `stream` waits for the event, and the host does not.
  void stream_wait(cudaStream_t stream, EventId id) const;

  /// These two functions block the host until one event, or every event, has finished. They throw
  /// ResourceError if nothing finishes for as long as Options::timeout.
  void wait(EventId id);
  void drain();

 private:
  struct Entry {
    Gpu* gpu;
    Event event;
    Activity activity;
  };

  bool has_finished(EventId id) const;
  void retire_oldest();

  Watchdog* watchdog_;
  std::size_t max_pending_;
  HealthCheck check_health_;
  std::deque<Entry> pending_;
  /// The id of `pending_.front()`. All events with lower ids have finished.
  EventId oldest_ = 0;
};

}  // namespace twinrank::cuda
