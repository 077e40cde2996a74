#pragma once

#include <span>
#include <string_view>

#include "twinrank/core/algorithm.h"

namespace twinrank {

/// The algorithms that fixtures and the command know by name.
std::span<const Algorithm> catalogue();

/// Throws InputError for a name that is not in the catalogue.
const Algorithm& find_algorithm(std::string_view name);

}  // namespace twinrank
