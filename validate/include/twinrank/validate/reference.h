#pragma once

// Two back ends that share a wrong description agree with each other. So each algorithm also has a
// reference: plain loops over unsharded values in float64, which share no code with it.

#include <functional>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::validate {

/// What an output should be.
struct Expected {
  TensorType type;
  /// Row-major, and not rounded to the type.
  std::vector<double> values;
  /// False for integers and for data that is only moved, which must be equal.
  bool may_round = true;
  /// Optional, for long sums: the largest root of an element's summed squared terms. A sum that
  /// happens to cancel keeps the error of a sum of that size.
  double uncancelled_magnitude = 0;
};

/// One entry a rank.
using Answer = std::vector<Named<Expected>>;

/// The problem's parameters include their defaults. It throws InputError if there is no answer.
using Reference = std::function<Answer(const Problem& problem)>;

}  // namespace twinrank::validate
