#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// How many keys a group of that many ranks has in all. Throws InputError.
std::int64_t jagged_keys(const Parameters& parameters, int ranks);

std::vector<Option> jagged_sizes();
void size_jagged(const Parameters& settings, Workload& workload);

}  // namespace twinrank::entries
