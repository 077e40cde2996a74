#pragma once

#include "operations/launcher.h"
#include "operations/value_checks.h"
#include "twinrank/core/arithmetic.h"
#include "twinrank/core/internal/operation.h"

namespace twinrank::cuda {

/// Allocates the operation's outputs, and launches the kernels that compute them.
void queue_operation(Launcher& launcher, ValueChecks& checks, const op::Compute& operation,
                     Arithmetic arithmetic);

}  // namespace twinrank::cuda
