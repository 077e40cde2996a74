#pragma once

// The error that the judge allows when a reference gives values but no variances.

#include <span>

#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// Estimates variances for one output from its magnitudes alone. The estimate is meant to cover any
/// ordinary way of computing the output, so a reference that gives real variances is a sharper
/// test.
class AssumedVariances {
 public:
  /// `expected` has one entry for each rank. JudgeOptions explains the other two arguments.
  AssumedVariances(std::span<const Expected> expected, DType intermediate_type,
                   double least_magnitude);

  /// A copy of one rank's entry, with the variances filled in.
  Expected added_to(Expected expected) const;

 private:
  DType intermediate_type_;
  double least_magnitude_;
  double ranks_;
  double output_mean_square_;
};

}  // namespace twinrank::validate
