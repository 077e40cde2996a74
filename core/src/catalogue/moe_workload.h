#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// How many experts each of a group's ranks holds. Throws InputError.
std::int64_t local_experts(const Parameters& parameters, int ranks);

std::vector<Option> moe_sizes();
void size_moe(const Parameters& settings, Workload& workload);

}  // namespace twinrank::entries
