#pragma once

// A cluster as a training step sees it: under sustained load, and placed on racks by a scheduler.

#include <compare>

#include "planning/framework.h"
#include "twinrank/core/cluster.h"

namespace twinrank::simulate {

/// Applies the framework's attention kernel and its fitted shares of the benchmarked rates. An
/// attention kernel, a memory efficiency or DeepEP's rates that the user's own file gives are kept.
Cluster under_sustained_load(Cluster cluster, const Framework& framework);

int domain_gpus_of(const Cluster& cluster);

/// All that a group's times depend on in where the job is placed.
struct Placement {
  Placement() = default;
  Placement(const Cluster& cluster, const Layout& layout);
  auto operator<=>(const Placement&) const = default;

  /// How many nodes of each rack a scheduler would give the job.
  int nodes_per_rack = 1;
  /// Whether a group may lie across the edge of an NVLink domain.
  bool may_straddle = false;
};

/// The cluster as every `stride`-th rank sees it, while the ranks between do the same as it does.
Cluster strided_view(Cluster cluster, int stride);

}  // namespace twinrank::simulate
