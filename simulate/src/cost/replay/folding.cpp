// Finds the symmetry that lets a prediction simulate only the first ranks: the smallest period
// after which the ranks' programs (their recorded steps), their groups and the network all repeat.
// Rotating by a period replaces every rank r with (r + period) modulo the world size.

#include "cost/replay/folding.h"

#include <algorithm>
#include <numeric>

#include "cost/network/topology.h"

namespace twinrank::simulate {
namespace {

/// The number of ranks after which the network repeats. That is a whole pod, the nodes under one
/// set of leaf switches, if any traffic can be limited by the leaves' uplinks: traffic between
/// pods, or between rails without PXN. Otherwise it is one NVLink domain.
std::int64_t network_period(const Cluster& cluster, int world_size) {
  const std::int64_t per_node = ranks_per_node(cluster);
  const bool shares_uplinks =
      cluster.rail_optimized && !uses_pxn(cluster) && cluster.oversubscription > 1;
  const bool has_several_pods = world_size > per_node * cluster.nodes_per_leaf;
  const std::int64_t pod_nodes = shares_uplinks || has_several_pods ? cluster.nodes_per_leaf : 1;
  return per_node * std::lcm<std::int64_t>(cluster.nodes_per_nvlink_domain, pod_nodes);
}

/// Whether rotating by `period` maps the group onto an equivalent group. A group that lies within
/// one period maps onto the same group of the next period. A group along the mesh's outermost axis
/// maps onto itself, which is harmless if no member has a special role, such as a broadcast's root.
bool survives_rotation(const trace::Group& group, int period, int world_size) {
  if (!group.identity.members.is_axis()) return false;
  const auto [stride, size] = group.identity.members.axis();
  if (period % (stride * size) == 0) return true;
  return group.is_rotation_invariant && stride * size == world_size && period % stride == 0;
}

bool is_period(const internal::TraceData& trace, int period) {
  const int world_size = trace.world_size();
  const std::vector<int>& programs = trace.program_of_rank;
  return world_size % period == 0 &&
         std::equal(programs.begin() + period, programs.end(), programs.begin()) &&
         std::ranges::all_of(trace.programs, [&](const trace::Program& program) {
           return std::ranges::all_of(program.groups, [&](const trace::Group& group) {
             return survives_rotation(group, period, world_size);
           });
         });
}

}  // namespace

int folding_period(const internal::TraceData& trace, const Cluster& cluster) {
  const int world_size = trace.world_size();
  // Each of these makes ranks differ in ways that their programs do not show.
  if (cluster.jitter > 0 || !cluster.slow_parts.empty() || cluster.placement != RankOrder::packed)
    return world_size;
  const std::int64_t step = network_period(cluster, world_size);
  for (std::int64_t period = step; period < world_size; period += step) {
    if (is_period(trace, static_cast<int>(period))) return static_cast<int>(period);
  }
  return world_size;
}

}  // namespace twinrank::simulate
