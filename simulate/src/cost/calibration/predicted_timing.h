#pragma once

#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

/// A measured timing, and the cost model's prediction of the same operation.
struct PredictedTiming {
  /// Positive if the prediction is too slow, and negative if the prediction is too fast.
  double relative_error() const { return (predicted_seconds / measured.seconds) - 1; }

  Timing measured;
  std::string cluster_name;
  double predicted_seconds = 0;
  /// Whether the operation lies outside the range that the cluster was calibrated on.
  bool is_extrapolated = false;
};

/// Percentiles of the absolute relative error.
struct ErrorSummary {
  double median_percent = 0;
  double p90_percent = 0;
};

/// There must be at least one error.
ErrorSummary summarise_errors(std::vector<double> relative_errors);

/// Throws InputError unless the measured time is above 0, since errors are ratios to that time.
void check_measured_time(const Timing& timing);

/// Finds `timing.cluster` among `known`. Throws InputError with the timing's file and line.
const Cluster& cluster_named_by(const Timing& timing, std::span<const Cluster> known);

}  // namespace twinrank::simulate
