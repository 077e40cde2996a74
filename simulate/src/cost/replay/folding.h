#pragma once

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/trace/program.h"

namespace twinrank::simulate {

/// The smallest p such that rotating the rank ids, from r to (r + p) modulo the world size, changes
/// no rank's recorded steps, no group, and no rank's place in the network. Ranks r and r + p then
/// have the same timeline, so only the first p ranks need to be simulated. Returns the world size
/// if there is no such symmetry.
int folding_period(const internal::TraceData& trace, const Cluster& cluster);

}  // namespace twinrank::simulate
