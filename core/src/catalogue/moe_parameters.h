#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithms/moe_layer.h"
#include "twinrank/core/parameters.h"

namespace twinrank::entries {

/// The entry's `Algorithm::parameters`.
std::vector<Option> moe_parameters();

/// Throws InputError if the parameters do not fit each other, or a group of `ranks` ranks.
void check_moe_parameters(const Parameters& parameters, int ranks);

/// The parameters must include their defaults.
MoeConfig moe_config(const Parameters& parameters);

}  // namespace twinrank::entries
