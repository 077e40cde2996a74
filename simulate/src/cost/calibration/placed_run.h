#pragma once

#include <optional>

#include "cost/prices/nccl.h"
#include "cost/usage.h"
#include "twinrank/core/internal/cluster_settings.h"

namespace twinrank::simulate {

/// A run on a cluster's hardware, which can then be timed quickly for any values of its constants.
class PlacedRun {
 public:
  /// Throws InputError.
  PlacedRun(const Run& run, const Cluster& cluster);

  double seconds(const Cluster& cluster) const;
  /// The last of the families of constants that it depends on.
  internal::Family family() const;

  /// Only a collective adds anything.
  void add_to(Usage& usage) const;

 private:
  Run run_;
  std::optional<GroupLayout> layout_;
};

}  // namespace twinrank::simulate
