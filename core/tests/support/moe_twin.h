#pragma once

#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::twin {

/// The outputs of the catalogue's `moe` with its backward pass, computed from the operations' twins
/// with no communication. The problem has one group, no biases, and weights for each expert, and
/// its parameters include their defaults. With `deepep`, `ranks_per_node` must be set.
std::vector<Arrays> moe(const Problem& problem);

}  // namespace twinrank::twin
