#pragma once

// Prices are in seconds, and clocks count whole picoseconds.

#include <cmath>

#include "twinrank/core/error.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

constexpr double kPicosecondsASecond = 1e12;

inline double in_seconds(Picoseconds time) {
  return static_cast<double>(time.count()) / kPicosecondsASecond;
}

/// Throws InputError past the longest time that Picoseconds holds.
inline Picoseconds after(Picoseconds start, double seconds) {
  constexpr double kLongestSeconds = 100.0 * 24 * 3600;
  if (!(in_seconds(start) + seconds < kLongestSeconds)) {
    throw InputError("the predicted time is over 100 days, which is the limit; use smaller sizes");
  }
  return start + Picoseconds(std::llrint(seconds * kPicosecondsASecond));
}

}  // namespace twinrank::simulate
