#include "cost/replay/folding.h"

#include <algorithm>
#include <numeric>

#include "cost/network/topology.h"

namespace twinrank::simulate {
namespace {

/// The ranks after which the network repeats. Within one pod, the pods matter only if messages
/// between rails have to share its uplinks.
std::int64_t network_period(const Cluster& cluster, int world_size) {
  const std::int64_t per_node = ranks_per_node(cluster);
  const bool shares_uplinks =
      cluster.rail_optimized && !cluster.pxn && cluster.oversubscription > 1;
  const bool has_several_pods = world_size > per_node * cluster.nodes_per_leaf;
  const std::int64_t pod_nodes = shares_uplinks || has_several_pods ? cluster.nodes_per_leaf : 1;
  return per_node * std::lcm<std::int64_t>(cluster.nodes_per_nvlink_domain, pod_nodes);
}

/// A group either lies within a period, or is the outermost axis, which a turn maps onto itself.
bool survives_turn(const RecordedGroup& group, int period, int world_size) {
  if (!group.identity.members.is_axis()) return false;
  const auto [stride, size] = group.identity.members.axis();
  if (period % (stride * size) == 0) return true;
  return group.is_cyclic && stride * size == world_size && period % stride == 0;
}

bool is_period(const Recording& recording, int period) {
  const int world_size = recording.world_size();
  const std::vector<int>& programs = recording.program_of_rank;
  return world_size % period == 0 &&
         std::equal(programs.begin() + period, programs.end(), programs.begin()) &&
         std::ranges::all_of(recording.programs, [&](const Program& program) {
           return std::ranges::all_of(program.groups, [&](const RecordedGroup& group) {
             return survives_turn(group, period, world_size);
           });
         });
}

}  // namespace

int folding_period(const Recording& recording, const Cluster& cluster) {
  const int world_size = recording.world_size();
  if (cluster.jitter > 0 || !cluster.slow_parts.empty() || cluster.placement != RankOrder::packed)
    return world_size;
  const std::int64_t step = network_period(cluster, world_size);
  for (std::int64_t period = step; period < world_size; period += step) {
    if (is_period(recording, static_cast<int>(period))) return static_cast<int>(period);
  }
  return world_size;
}

}  // namespace twinrank::simulate
