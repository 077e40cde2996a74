#pragma once

#include "cost/network/symmetry.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/trace/program.h"

namespace twinrank::simulate {

/// The symmetry with the fewest clocks whose rotation changes no rank's recorded steps, no group,
/// and no rank's place in the network. Ranks that it maps onto each other have the same timeline.
Symmetry symmetry_of(const internal::TraceData& trace, const Cluster& cluster);

}  // namespace twinrank::simulate
