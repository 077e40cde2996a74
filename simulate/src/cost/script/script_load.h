#pragma once

// A script's kernels run as those of the planner's training steps do, and not as in a benchmark.

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

/// For a script that used its GPU, the cluster with the sustained rates that were fitted to
/// published training runs. For any other trace, the cluster as it is.
Cluster under_load_of(const internal::TraceData& trace, const Cluster& cluster);

/// The time that such a script's host takes for each step. For any other trace, 0.
Picoseconds issue_time_of(const internal::TraceData& trace, const Cluster& cluster);

}  // namespace twinrank::simulate
