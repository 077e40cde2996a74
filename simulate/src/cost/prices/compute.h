#pragma once

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/operation.h"

namespace twinrank::simulate {

/// How long production code takes over one compute step. It reads shapes, never values.
double compute_seconds(const op::Compute& operation, const Cluster& cluster);

}  // namespace twinrank::simulate
