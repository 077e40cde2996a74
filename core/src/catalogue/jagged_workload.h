#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// The total number of keys in a group of `ranks` ranks. Throws InputError if `key_splits` or
/// `stagger` does not fit the group.
std::int64_t jagged_keys(const Parameters& parameters, int ranks);

/// The entry's `Algorithm::sizes` and `Algorithm::size`.
std::vector<Option> jagged_sizes();
void size_jagged(const Parameters& settings, Workload& workload);

}  // namespace twinrank::entries
