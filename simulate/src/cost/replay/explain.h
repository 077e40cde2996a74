#pragma once

#include "cost/replay/traffic.h"

namespace twinrank::simulate {

/// The final state of a replay in which every step has ended.
struct Replayed {
  const internal::TraceData& trace;
  const Topology& topology;
  const Clocks& clocks;
  const Flows& flows;
  const Traffic& traffic;
};

/// The predicted time and memory, with the critical path, the busiest links and any warnings.
/// `trace_ranks` is as in EstimateOptions.
Prediction explain(const Replayed& replayed, int trace_ranks);

}  // namespace twinrank::simulate
