#pragma once

// Wall-clock timers for the benchmarks that report their own times to Google Benchmark.

#include <algorithm>
#include <chrono>
#include <limits>

namespace twinrank::benchmarks {

/// The wall-clock time of one call of `work`.
template <typename Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The fastest of repeated calls of `work`: at least three calls, and at least half a second in
/// all. That is long enough for the thread pool of the library that was timed before to stop
/// spinning.
template <typename Work>
double best_seconds(const Work& work) {
  double best = std::numeric_limits<double>::infinity();
  double total = 0;
  for (int runs = 0; runs < 3 || total < 0.5; ++runs) {
    const double seconds = seconds_for(work);
    best = std::min(best, seconds);
    total += seconds;
  }
  return best;
}

}  // namespace twinrank::benchmarks
