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

/// One line on standard error, with the stage of the work, its share if known, and the time so far.
/// It appears only on a terminal, once the work has proved long, and is erased at the end.
class ProgressLine {
 public:
  explicit ProgressLine(std::string stage);

  void begin_stage(std::string stage);
  /// From 0 to 1. Any thread may call it.
  void show_share(double share);
  /// Calls `show_share`, so it must not outlive this.
  std::function<void(double)> listener();

 private:
  void draw_until(const std::stop_token& stop);
  std::string text(std::chrono::seconds elapsed) const;

  std::mutex mutex_;
  std::string stage_;
  std::optional<double> share_;
  std::jthread drawing_;
};

}  // namespace twinrank::apps
