#pragma once

// How `calibrate` and `accuracy` set predictions beside timings.

#include <string>
#include <vector>

#include "command.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/timing.h"

namespace twinrank::apps {

struct Compared {
  /// Throws InputError, with the timing's place.
  Compared(const Timing& measured, const Cluster& cluster);

  /// Predicted over measured, less 1.
  double error() const { return (predicted_seconds / timing.seconds) - 1; }

  Timing timing;
  std::string cluster_name;
  double predicted_seconds = 0;
  bool is_extrapolated = false;
};

/// The median and 90th percentile of the errors' sizes, for each series and for all. Its JSON has
/// `rows` too, in order.
Report errors_report(const std::vector<Compared>& rows, bool lists_rows);

}  // namespace twinrank::apps
