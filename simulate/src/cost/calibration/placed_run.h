#pragma once

#include <optional>

#include "cost/prices/nccl.h"
#include "cost/usage.h"
#include "twinrank/core/internal/cluster_settings.h"

namespace twinrank::simulate {

/// One benchmarked operation, with its ranks placed on a cluster's network. Placement depends only
/// on the hardware, so a fit places each operation once and then times it for many constants.
class PlacedRun {
 public:
  /// Throws InputError if the operation does not fit the cluster.
  PlacedRun(const Run& run, const Cluster& cluster);

  /// `cluster` must have the same hardware as the constructor's, and may have other constants.
  double seconds(const Cluster& cluster) const;
  /// The family of constants that a timing of this operation is used to fit.
  internal::Family family() const;

  /// Records a collective's kind, node count and size. Kernels record nothing.
  void add_to(Usage& usage) const;

 private:
  Run run_;
  /// Present only for a collective.
  std::optional<GroupLayout> layout_;
};

}  // namespace twinrank::simulate
