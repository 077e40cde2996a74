#pragma once

#include <vector>

#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/trace.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {

/// The time of each of the trace's distinct kernels. The cluster must have passed `check_cluster`.
std::vector<Picoseconds> price_kernels(const internal::TraceData& trace, const Cluster& cluster);

/// Prices the kernels, and then replays every rank's steps as a discrete-event simulation. Throws
/// Fault if the ranks deadlock or disagree.
Prediction price_and_replay(const Trace& trace, const Cluster& cluster,
                            const EstimateOptions& options);

}  // namespace twinrank::simulate
