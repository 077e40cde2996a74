#pragma once

#include "twinrank/core/trace.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {

/// Computes the time of each of the trace's kernels on the cluster, which must have passed
/// `check_cluster`, and then replays every rank's steps as a discrete-event simulation. Throws
/// Fault if the ranks deadlock or disagree.
Prediction price_and_replay(const Trace& trace, const Cluster& cluster,
                            const EstimateOptions& options);

}  // namespace twinrank::simulate
