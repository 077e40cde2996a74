// The GPU back end's timeouts. A polling loop throws once nothing has progressed for the timeout.
// If the thread is blocked inside a library and cannot poll, a guard thread exits the process.

#include "watchdog.h"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>

#include "twinrank/core/internal/format.h"

namespace twinrank::cuda {
namespace {

using namespace std::chrono_literals;

/// How long after the timeout the guard thread exits the process. The delay gives a polling loop
/// time to throw first, and to abort the NCCL communicators.
constexpr Watchdog::Seconds kExitGrace = 10s;
/// The exit status that the `twinrank` command gives for a ResourceError.
constexpr int kResourceErrorStatus = 3;

}  // namespace

std::string Activity::text() const {
  return rank < 0 ? name : fmt::format("rank {}'s {} at {}", rank, name, internal::to_text(site));
}

void Watchdog::note_progress(const Activity& activity) {
  const std::scoped_lock lock(mutex_);
  activity_ = activity;
  last_progress_ = Clock::now();
}

void Watchdog::pause_or_time_out(std::string_view awaited) const {
  const Seconds waited = Clock::now() - last_progress_;
  if (waited > timeout_) {
    throw ResourceError(
        fmt::format("{} has not finished after {:g} s, so {} may have died or be stuck; check the "
                    "peer's output, or raise --timeout if the work is only slow",
                    activity_.text(), timeout_.count(), awaited));
  }
  // Sleeping for at most 1% of the wait so far adds at most about 1% to a measured time.
  if (waited < 10ms) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min<Seconds>(waited / 100, 1ms));
  }
}

std::jthread Watchdog::exit_guard(const Activity& activity) {
  note_progress(activity);
  return std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, 1s, [&] { return stop.stop_requested(); })) {
      exit_if_stuck();
    }
  });
}

void Watchdog::exit_if_stuck() const {
  const std::scoped_lock lock(mutex_);
  const Seconds waited = Clock::now() - last_progress_;
  if (waited <= timeout_ + kExitGrace) return;
  fmt::print(stderr,
             "twinrank: {} has been blocked for {:.0f} s, so a peer may have died or be stuck; "
             "check the peer's output, or raise --timeout if the work is only slow\n",
             activity_.text(), waited.count());
  std::_Exit(kResourceErrorStatus);
}

}  // namespace twinrank::cuda
