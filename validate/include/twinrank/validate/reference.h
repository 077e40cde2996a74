#pragma once

// An algorithm's description is the code that each rank runs. If the description is wrong, the
// simulator and the GPUs still agree with each other. So each algorithm also has a reference, which
// evaluates the algorithm's formulas on unsharded tensors in float64 and shares no code with the
// description.

#include <functional>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::validate {

/// The correct values of one output on one rank, and the error that rounding may add to them.
struct Expected {
  TensorType type;
  /// In row-major order, and not rounded to `type`.
  std::vector<double> values;
  /// False for integers and for data that is only moved. Such outputs must equal `values` exactly.
  bool may_round = true;
  /// Optional: the variance of each element's error in correct code, before the final rounding to
  /// `type`. Without variances the judge assumes generous ones (docs/your-own-algorithm.md).
  std::vector<double> variances;
  /// How many consecutive elements can get their errors from the same rounding. For example, a row
  /// of attention's output shares one softmax denominator.
  std::int64_t elements_sharing_error = 1;
  /// Optional: the elements where correct code may give NaN, because it masks a non-finite input by
  /// multiplying that input by 0.
  std::vector<bool> may_be_nan;
};

/// A reference's result: for each rank, the expected outputs by name.
using Answer = std::vector<Named<Expected>>;

/// A reference receives the problem with the parameters' defaults filled in. It throws InputError
/// if the problem is invalid.
using Reference = std::function<Answer(const Problem& problem)>;

}  // namespace twinrank::validate
