#pragma once

#include <cstdint>

namespace twinrank::internal {

/// How many consecutive ranks of a group the `deepep` dispatcher takes for one node.
/// `ranks_per_node` is 0 if it is not set. Throws InputError if it does not divide the group.
int deepep_node_size(int group_size, std::int64_t ranks_per_node);

}  // namespace twinrank::internal
