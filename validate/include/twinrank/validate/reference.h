#pragma once

// Two back ends that share a wrong description agree with each other. So each algorithm also has a
// reference: its formulas on unsharded values in float64, which share no code with it.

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
  /// Optional: the variance of each element's error in correct code, before its last rounding.
  std::vector<double> variances;
  /// How many consecutive elements may owe their errors to the same rounding.
  std::int64_t elements_sharing_error = 1;
  /// Optional: where code that multiplies masked terms by 0 can meet a NaN or an infinity.
  std::vector<bool> may_be_nan;
};

/// One entry a rank.
using Answer = std::vector<Named<Expected>>;

/// The problem's parameters include their defaults. It throws InputError if there is no answer.
using Reference = std::function<Answer(const Problem& problem)>;

}  // namespace twinrank::validate
