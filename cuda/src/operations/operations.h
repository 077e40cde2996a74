#pragma once

#include "operations/launcher.h"
#include "operations/value_checks.h"
#include "twinrank/core/arithmetic.h"
#include "twinrank/core/internal/operation.h"

namespace twinrank::cuda {

/// Allocates the operation's outputs, and launches the kernels that compute them. Checks of index
/// values are registered with `checks`. `arithmetic` selects between the kernels on CUDA cores and
/// those on tensor cores.
void queue_operation(Launcher& launcher, ValueChecks& checks, const op::Compute& operation,
                     Arithmetic arithmetic);

}  // namespace twinrank::cuda
