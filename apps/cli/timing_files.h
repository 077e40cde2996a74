#pragma once

// What `calibrate` and `accuracy` share: reading timings, and setting predictions beside them.

#include <string>
#include <vector>

#include "command.h"
#include "twinrank/core/cluster.h"
#include "twinrank/data/timings.h"

namespace twinrank::apps {

/// `flags`, and then those for what a log does not state.
std::vector<Flag> with_log_flags(std::vector<Flag> flags);

/// One for each operand. Throws InputError if none has a timing.
std::vector<data::TimingFile> timing_files_from(const Arguments& arguments);

/// What was left out, and logs of other GPUs than the cluster's.
std::vector<std::string> notes_on(const std::vector<data::TimingFile>& files,
                                  const Cluster* cluster);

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
