#pragma once

#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// The entry's `Algorithm::sizes` and `Algorithm::size`.
std::vector<Option> moe_sizes();
void size_moe(const Parameters& settings, Workload& workload);

}  // namespace twinrank::entries
