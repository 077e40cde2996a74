#pragma once

#include <span>
#include <string_view>

#include "twinrank/core/algorithm.h"

namespace twinrank {

/// The algorithms that fixtures and the command know by name.
std::span<const Algorithm> catalogue();

/// Throws InputError for a name that is not in the catalogue.
const Algorithm& find_algorithm(std::string_view name);

/// Has an estimate of `moe` route as a log did. `counts` is [logged ranks, experts], and may leave
/// out the last experts. Rank i of a group takes row i, going round again if there are fewer,
/// scaled to the workload's tokens. Throws InputError.
void route_as_logged(Workload& workload, const Array& counts);

}  // namespace twinrank
