#include "watch.h"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>

#include "twinrank/core/internal/format.h"

namespace twinrank::cuda {
namespace {

using namespace std::chrono_literals;

/// Leaves a polling loop the time to fail first, and to abort its communicators.
constexpr Watch::Seconds kBackstopGrace = 10s;
constexpr int kMachineLacksStatus = 3;

}  // namespace

std::string Activity::text() const {
  return rank < 0 ? name : fmt::format("rank {}'s {} at {}", rank, name, internal::to_text(site));
}

void Watch::note(const Activity& activity) {
  const std::scoped_lock lock(mutex_);
  activity_ = activity;
  noted_ = Clock::now();
}

void Watch::idle(std::string_view awaited) const {
  const Seconds waited = Clock::now() - noted_;
  if (waited > timeout_) {
    throw ResourceError(fmt::format(
        "{} has not finished after {:g} s, so {} may have died or be stuck; look at its output, or "
        "raise --timeout if the work is only slow",
        activity_.text(), timeout_.count(), awaited));
  }
  // Sleeping for a hundredth of the wait so far adds little to a measured time.
  if (waited < 10ms) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min<Seconds>(waited / 100, 1ms));
  }
}

std::jthread Watch::backstop(const Activity& activity) {
  note(activity);
  return std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, 1s, [&] { return stop.stop_requested(); })) {
      exit_if_stuck();
    }
  });
}

void Watch::exit_if_stuck() const {
  const std::scoped_lock lock(mutex_);
  const Seconds waited = Clock::now() - noted_;
  if (waited <= timeout_ + kBackstopGrace) return;
  fmt::print(stderr,
             "twinrank: {} has been blocked for {:.0f} s, so a peer may have died or be stuck; "
             "look at its output, or raise --timeout if the work is only slow\n",
             activity_.text(), waited.count());
  std::_Exit(kMachineLacksStatus);
}

}  // namespace twinrank::cuda
