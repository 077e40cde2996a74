#pragma once

#include "cost/replay/traffic.h"

namespace twinrank::simulate {

/// A replay that has ended.
struct Replayed {
  const Recording& recording;
  const Topology& topology;
  const Clocks& clocks;
  const Flows& flows;
  const Traffic& traffic;
};

/// Its time, and the reasons for it.
Prediction explain(const Replayed& replayed, int trace_ranks);

}  // namespace twinrank::simulate
