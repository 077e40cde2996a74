#pragma once

#include "twinrank/core/internal/run.h"

namespace twinrank::simulate {

/// A forecast of a run's size, for refusing a run that cannot fit in memory and for showing
/// progress. It comes from dry runs of the first, middle and last ranks.
struct Forecast {
  /// A lower bound: inputs, computed outputs and per-rank state, without any temporaries.
  double least_memory_bytes = 0;
  /// The compute steps of all ranks, or 0 if their number depends on the data.
  double compute_steps = 0;
};

Forecast forecast_run(const Algorithm& algorithm, const internal::RunRequest& request);

}  // namespace twinrank::simulate
