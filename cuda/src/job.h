#pragma once

#include "runtime.h"
#include "twinrank/core/backend.h"

namespace twinrank::cuda {

/// Uploads a problem's inputs, runs the algorithm once and then `options.timed_runs` more times,
/// and downloads the outputs. `parameters` is the result of `check_problem`.
Results run_job(Runtime& runtime, const Options& options, const Algorithm& algorithm,
                const Problem& problem, const Parameters& parameters);

}  // namespace twinrank::cuda
