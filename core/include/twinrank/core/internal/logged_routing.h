#pragma once

#include <cstdint>
#include <span>

#include "twinrank/core/algorithm.h"

namespace twinrank::internal {

/// `route_as_logged`, for a log whose ranks need not count from 0. `logged_ranks` has the rank of
/// each row of `counts`, which errors name. If it is empty, they name the row.
void route_as_logged(Workload& workload, const Array& counts,
                     std::span<const std::int64_t> logged_ranks);

}  // namespace twinrank::internal
