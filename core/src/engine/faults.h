#pragma once

// Detects and describes the faults that involve more than one rank: mismatches and deadlocks.

#include <string>
#include <utility>
#include <vector>

#include "twinrank/core/internal/executor.h"

namespace twinrank::internal {

class World;

/// Each throws Fault if the ranks disagree, with every side's arguments and source line.
void check_agreement(const MatchedCollective& collective);
void check_agreement(const Transfer& transfer);

/// Throws Fault for a world in which nothing can move, saying who waits for whom and in which call.
[[noreturn]] void report_deadlock(const World& world);

/// "all_reduce (sum) of float32[10]": everything that a collective's members must agree on.
std::string collective_text(const Step& step);

/// "group 'cp' (ranks 0-3)"
std::string group_text(const GroupIdentity& group);

/// Takes pairs of a rank and its state, such as "returned". Gives a line for each distinct state,
/// such as "  ranks 0-4095: returned", in order of the lowest rank.
std::string lines_by_state(std::vector<std::pair<int, std::string>> states_by_rank);

}  // namespace twinrank::internal
