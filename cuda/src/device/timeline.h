#pragma once

#include <cstdint>
#include <deque>
#include <functional>

#include "device/gpu.h"
#include "watch.h"

namespace twinrank::cuda {

/// A point in one stream. Tickets count up in the order in which work is queued.
using Ticket = std::int64_t;

/// The work that is queued on this process's GPUs, and not known to have finished. Work waits only
/// for earlier tickets, so the oldest that has not finished is the one to blame for a time-out.
class Timeline {
 public:
  Timeline(Watch& watch, int gpus);

  /// Called while the host waits, to throw if a peer is known to have failed.
  using HealthCheck = std::function<void(const Activity& oldest)>;
  void set_health_check(HealthCheck check) { check_health_ = std::move(check); }

  /// Marks the end of what `stream` has been given so far.
  Ticket record(Gpu& gpu, cudaStream_t stream, const Activity& activity);
  /// Holds back what `stream` is given from now on, without holding back the host.
  void make_wait(cudaStream_t stream, Ticket ticket) const;

  /// These hold back the host, and throw ResourceError at the time limit.
  void wait(Ticket ticket);
  void drain();

 private:
  struct Entry {
    Gpu* gpu;
    Event event;
    Activity activity;
  };

  bool has_finished(Ticket ticket) const;
  void retire_oldest();

  Watch* watch_;
  std::size_t most_pending_;
  HealthCheck check_health_;
  std::deque<Entry> pending_;
  Ticket oldest_ = 0;
};

}  // namespace twinrank::cuda
