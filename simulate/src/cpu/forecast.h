#pragma once

#include "twinrank/core/internal/run.h"

namespace twinrank::simulate {

/// What a run will take, from a few ranks' descriptions alone.
struct Forecast {
  /// The inputs and computed outputs, and the ranks' own state. Temporaries come on top.
  double least_memory_bytes = 0;
  /// 0 where that depends on the data.
  double compute_steps = 0;
};

Forecast forecast_run(const Algorithm& algorithm, const internal::RunRequest& request);

}  // namespace twinrank::simulate
