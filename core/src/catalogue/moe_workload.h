#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// The number of experts on each of `ranks` ranks. Throws InputError if `num_experts` or `top_k`
/// does not fit the group.
std::int64_t local_experts(const Parameters& parameters, int ranks);

/// The entry's `Algorithm::sizes` and `Algorithm::size`.
std::vector<Option> moe_sizes();
void size_moe(const Parameters& settings, Workload& workload);

}  // namespace twinrank::entries
