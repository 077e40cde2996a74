#pragma once

// Timeouts. The back end waits by polling, so that it can give up and name the stuck operation.

#include <chrono>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "twinrank/core/internal/executor.h"

namespace twinrank::cuda {

/// What the back end is doing, for error messages: either a step (one operation on one rank), or,
/// with rank -1, the back end's own work, which `name` describes.
struct Activity {
  static Activity of(const internal::Step& step) { return {step.name, step.site, step.rank}; }

  /// For example, "rank 3's shift at ring.cpp:41".
  std::string text() const;

  const char* name = "";
  /// The source line that queued the step.
  Site site;
  int rank = -1;
};

/// Fails a run in which nothing has progressed for as long as the timeout, Options::timeout.
class Watchdog {
 public:
  using Seconds = std::chrono::duration<double>;

  explicit Watchdog(Seconds timeout) : timeout_(timeout) {}

  /// Restarts the timeout, and remembers `activity` as the work in progress.
  void note_progress(const Activity& activity);
  /// Pauses one iteration of a polling loop. After the timeout, throws a ResourceError that names
  /// the last activity and the `awaited` peer.
  void pause_or_time_out(std::string_view awaited = "a peer") const;

  /// Starts a thread that exits the process with status 3 if nothing has progressed 10 s after the
  /// timeout. The guard covers calls into CUDA, NCCL or MPI that never return, where no exception
  /// can reach the calling thread. Destroying the returned thread ends the guard.
  [[nodiscard]] std::jthread exit_guard(const Activity& activity);

 private:
  using Clock = std::chrono::steady_clock;

  void exit_if_stuck() const;

  Seconds timeout_;
  /// Protects `activity_` and `last_progress_`, which the exit guard's thread reads.
  mutable std::mutex mutex_;
  Activity activity_;
  Clock::time_point last_progress_ = Clock::now();
};

}  // namespace twinrank::cuda
