#pragma once

#include "cost/replay/program.h"
#include "twinrank/core/cluster.h"

namespace twinrank::simulate {

/// The least number of ranks by which the world can be turned, round its end, with no change to any
/// rank's program, its groups or its place in the network. Only that many need a clock. It is the
/// world's size if there is no such symmetry.
int folding_period(const Recording& recording, const Cluster& cluster);

}  // namespace twinrank::simulate
