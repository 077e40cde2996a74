#pragma once

#include "machine.h"
#include "twinrank/core/backend.h"

namespace twinrank::cuda {

/// Takes one problem to the GPUs, runs it as often as the options ask, and brings the outputs back.
/// `parameters` are those that `check_problem` returned.
Results run_job(Machine& machine, const Options& options, const Algorithm& algorithm,
                const Problem& problem, const Parameters& parameters);

}  // namespace twinrank::cuda
