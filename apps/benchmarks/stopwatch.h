#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

namespace twinrank::benchmarks {

template <typename Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The shortest of the runs that fit in half a second, and of three at least. That outlasts the
/// spinning of the threads that a rival has just used.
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
