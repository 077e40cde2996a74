#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// Sets a MoE workload's `host_read`, from which an estimate takes the token counts that a run
/// would compute. `expert_counts` gives [rows, experts]: how many of a rank's `tokens` choose each
/// expert. The rows repeat over the ranks of a group. It is called on first use, and only once for
/// all copies of the workload.
void supply_counts(Workload& workload, std::int64_t tokens, std::function<Array()> expert_counts);

/// An int64 table of [rows, columns], each row of which `fill` writes. Throws ResourceError, with a
/// remedy for an estimate, if the table does not fit in memory.
Array count_table(
    std::int64_t rows, std::int64_t columns,
    const std::function<void(std::int64_t row, std::span<std::int64_t> counts)>& fill);

}  // namespace twinrank::entries
