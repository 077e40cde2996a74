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
  /// Whether the timings are clearly faster than the declared hardware can be, or several times
  /// slower than any fit explains.
  bool is_contradicted = false;
};

/// `fitted` is what a fit to `timings` made of `start`.
HardwareDoubts check_hardware(const Cluster& start, const Cluster& fitted,
                              std::span<const Timing> timings);

}  // namespace twinrank::simulate
