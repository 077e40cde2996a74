#pragma once

#include <span>
#include <string_view>

#include "twinrank/core/algorithm.h"

namespace twinrank {

/// The built-in algorithms, which the `twinrank` command and fixtures (files of inputs and expected
/// outputs) refer to by name.
std::span<const Algorithm> catalogue();

/// Throws InputError for a name that is not in the catalogue.
const Algorithm& find_algorithm(std::string_view name);

/// Makes estimates of a `moe` workload use logged token counts instead of synthetic routing.
///
/// `counts` is integers [logged ranks, experts]: how many tokens each rank sent to each expert.
/// Missing trailing experts count as 0. Rank i of a group uses row i modulo the number of rows,
/// scaled to the workload's number of tokens. Throws InputError.
void route_as_logged(Workload& workload, const Array& counts);

}  // namespace twinrank
