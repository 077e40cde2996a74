#pragma once

#include <cstdint>
#include <string_view>

namespace twinrank::internal {

/// How many consecutive ranks of a group the `deepep` dispatcher takes for one node.
/// `ranks_per_node` is 0 if it is not set. Throws InputError if it does not divide the group.
int deepep_node_size(int group_size, std::int64_t ranks_per_node);

/// How the names of the groups of the dispatcher's two hops end. The cost model goes by these to
/// price the hops as DeepEP's kernels, and not as NCCL's.
constexpr std::string_view kDeepEpRailGroup = "DeepEP rail";
constexpr std::string_view kDeepEpNodeGroup = "DeepEP node";

}  // namespace twinrank::internal
