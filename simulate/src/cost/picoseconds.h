#pragma once

// Cost formulas give seconds as doubles. Simulated clocks count integer picoseconds, so that sums
// are exact and ranks that do the same work reach exactly the same time.

#include <cmath>

#include "twinrank/core/error.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

constexpr double kPicosecondsPerSecond = 1e12;

inline double in_seconds(Picoseconds time) {
  return static_cast<double>(time.count()) / kPicosecondsPerSecond;
}

/// `start` plus `seconds`, rounded to a picosecond. Throws InputError past 100 days, since 2^63
/// picoseconds are only 106 days.
inline Picoseconds after(Picoseconds start, double seconds) {
  constexpr double kMaxPicoseconds = 100.0 * 24 * 3600 * kPicosecondsPerSecond;
  const double picoseconds = seconds * kPicosecondsPerSecond;
  // Negated, so that a NaN is refused too.
  if (!(static_cast<double>(start.count()) + picoseconds < kMaxPicoseconds)) {
    throw InputError("the predicted time is over 100 days, which is the limit; use smaller sizes");
  }
  return start + Picoseconds(std::llrint(picoseconds));
}

}  // namespace twinrank::simulate
