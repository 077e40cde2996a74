#pragma once

#include "cost/network/flows.h"
#include "cost/replay/clocks.h"
#include "cost/replay/traffic_totals.h"

namespace twinrank::simulate {

/// The final state of a replay in which every step has ended.
struct Replayed {
  const internal::TraceData& trace;
  const Topology& topology;
  const Clocks& clocks;
  const Flows& flows;
  const TrafficTotals& traffic;
};

/// The predicted time and memory, with the critical path, the busiest links and any warnings.
/// `trace_ranks` is as in EstimateOptions.
Prediction explain(const Replayed& replayed, int trace_ranks);

}  // namespace twinrank::simulate
