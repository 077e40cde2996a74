#pragma once

// A fit can only scale the declared hardware's rates down, and cannot change its shape. So what the
// fit leaves unexplained points to a wrong hardware key in the cluster file.

#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

struct HardwareDoubts {
  /// One sentence for each doubt, which names the keys to check.
  std::vector<std::string> warnings;
  /// Whether the timings are clearly faster than the declared hardware can be.
  bool is_contradicted = false;
};

/// `fitted` must have been fitted to `timings`.
HardwareDoubts check_hardware(const Cluster& fitted, std::span<const Timing> timings);

}  // namespace twinrank::simulate
