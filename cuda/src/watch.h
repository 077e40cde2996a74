#pragma once

// Time limits. The back end waits only by polling, so that it can always give up and say on what.

#include <chrono>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "twinrank/core/internal/executor.h"

namespace twinrank::cuda {

/// What the back end is doing: a rank's step, or else work of its own that `name` describes.
struct Activity {
  static Activity of(const internal::Step& step) { return {step.name, step.site, step.rank}; }

  /// "rank 3's shift at ring.cpp:41"
  std::string text() const;

  const char* name = "";
  Site site;
  int rank = -1;
};

class Watch {
 public:
  using Seconds = std::chrono::duration<double>;

  explicit Watch(Seconds timeout) : timeout_(timeout) {}

  /// Something has moved, so the clock starts again.
  void note(const Activity& activity);
  /// One turn of a polling loop. Past the time limit it throws ResourceError, which names the last
  /// activity and whoever is `awaited`.
  void idle(std::string_view awaited = "a peer") const;

  /// While it lives, a call into CUDA, NCCL or MPI that never returns ends the process with status
  /// 3, a little after the time limit. No exception can reach a thread that is stuck there.
  [[nodiscard]] std::jthread backstop(const Activity& activity);

 private:
  using Clock = std::chrono::steady_clock;

  void exit_if_stuck() const;

  Seconds timeout_;
  /// Guards the next two against the backstop's reads.
  mutable std::mutex mutex_;
  Activity activity_;
  Clock::time_point noted_ = Clock::now();
};

}  // namespace twinrank::cuda
