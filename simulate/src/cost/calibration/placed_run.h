#pragma once

#include <functional>

#include "cost/usage.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

/// One benchmarked operation, ready to be timed. A collective's ranks are placed on the network,
/// and an MoE layer's tokens are routed. That depends only on the hardware, so a fit does it once,
/// and then times the operation for many constants.
struct PlacedRun {
  /// The family of constants that a timing of this operation is used to fit.
  internal::Family family;
  /// The cluster must have the hardware that the operation was placed on, and may have other
  /// constants.
  std::function<double(const Cluster&)> seconds;
  /// A collective's kind, node count and size. It is empty for other operations.
  Usage usage;
};

/// Throws InputError if the timed operation does not fit the cluster.
PlacedRun place_run(const Timing& timing, const Cluster& cluster);

}  // namespace twinrank::simulate
