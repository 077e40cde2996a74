#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

namespace twinrank::apps {

/// A progress line on standard error, with the current stage, a bar if the fraction done is known,
/// and the elapsed time. A background thread draws the line, and only on a terminal, so logs stay
/// clean. The destructor erases the line.
class ProgressLine {
 public:
  explicit ProgressLine(std::string stage);

  /// Starts the next stage, whose fraction done is unknown until `show_fraction` is called.
  void begin_stage(std::string stage);
  /// `fraction` is from 0 to 1. Any thread may call this.
  void show_fraction(double fraction);
  /// A callback to `show_fraction`, which must not be called after this object is destroyed.
  std::function<void(double)> listener();

 private:
  void draw_until(const std::stop_token& stop);
  std::string text(std::chrono::seconds elapsed) const;

  std::mutex mutex_;
  std::string stage_;
  std::optional<double> fraction_;
  /// Declared last, so that the thread is joined before the members that it reads are destroyed.
  std::jthread drawing_thread_;
};

}  // namespace twinrank::apps
