#pragma once

#include <cstdint>
#include <functional>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// Sets a MoE workload's `host_read`, from which an estimate takes the token counts that a run
/// would compute. `expert_counts` gives [ranks, experts]: how many of each rank's `tokens` choose
/// each expert. It is called on first use, and only once for all copies of the workload.
void supply_counts(Workload& workload, std::int64_t tokens, std::function<Array()> expert_counts);

}  // namespace twinrank::entries
