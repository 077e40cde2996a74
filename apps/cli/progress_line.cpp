// Draws the progress line, such as "Running  [#####     ]  50%  12 s", from a background thread.

#include "progress_line.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

namespace twinrank::apps {
namespace {

/// The first draw also waits this long, so that quick commands show nothing.
constexpr std::chrono::milliseconds kRedrawPeriod{250};
constexpr int kBarWidth = 30;
/// A carriage return, and the ANSI code that clears to the end of the line.
constexpr const char* kEraseLine = "\r\033[K";

}  // namespace

ProgressLine::ProgressLine(std::string stage) : stage_(std::move(stage)) {
  if (isatty(STDERR_FILENO) == 0) return;
  drawing_thread_ = std::jthread([this](const std::stop_token& stop) { draw_until(stop); });
}

void ProgressLine::begin_stage(std::string stage) {
  const std::scoped_lock lock(mutex_);
  stage_ = std::move(stage);
  fraction_.reset();
}

void ProgressLine::show_fraction(double fraction) {
  const std::scoped_lock lock(mutex_);
  fraction_ = std::clamp(fraction, 0.0, 1.0);
}

std::function<void(double)> ProgressLine::listener() {
  return std::bind_front(&ProgressLine::show_fraction, this);
}

void ProgressLine::draw_until(const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  // Nothing notifies this variable. Waiting on it is a sleep that a stop request cuts short.
  std::condition_variable_any waker;
  std::unique_lock lock(mutex_);
  bool has_drawn = false;
  while (!waker.wait_for(lock, stop, kRedrawPeriod, [&] { return stop.stop_requested(); })) {
    const auto elapsed = std::chrono::steady_clock::now() - start;
    const std::string line = text(std::chrono::duration_cast<std::chrono::seconds>(elapsed));
    std::fputs((kEraseLine + line).c_str(), stderr);
    has_drawn = true;
  }
  if (has_drawn) std::fputs(kEraseLine, stderr);
}

std::string ProgressLine::text(std::chrono::seconds elapsed) const {
  if (!fraction_) return fmt::format("{}  {} s", stage_, elapsed.count());
  const std::string bar(static_cast<std::size_t>(*fraction_ * kBarWidth), '#');
  return fmt::format("{}  [{:{}}] {:3.0f}%  {} s", stage_, bar, kBarWidth, 100 * *fraction_,
                     elapsed.count());
}

}  // namespace twinrank::apps
