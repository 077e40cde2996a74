#include "cost/network/rack_placement.h"

#include <algorithm>
#include <set>
#include <utility>

#include "cost/network/topology.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {

std::vector<int> group_spans(const internal::TraceData& trace) {
  std::set<int> spans;
  for (const trace::Program& program : trace.programs) {
    for (const trace::Group& group : program.groups) {
      const internal::Members& members = group.identity.members;
      if (members.size() > 1 && members.is_axis())
        spans.insert(members.axis().stride * members.size());
    }
  }
  return {spans.begin(), spans.end()};
}

int scheduled_nodes_per_rack(const Cluster& cluster, int world_size,
                             std::span<const int> group_spans) {
  const int all_nodes = cluster.nodes_per_nvlink_domain;
  const std::int64_t per_node = ranks_per_node(cluster);
  const std::int64_t rack_ranks = all_nodes * per_node;
  if (all_nodes == 1 || world_size <= rack_ranks || cluster.placement != RankOrder::packed ||
      internal::source_of(cluster, "placement") != Source::assumed) {
    return all_nodes;
  }
  // At best, groups that are larger than a rack also fill whole racks.
  for (const bool aligns_large_groups : {true, false}) {
    // No scheduler would leave half of a rack idle.
    for (int nodes = all_nodes; 2 * nodes > all_nodes; --nodes) {
      const std::int64_t ranks = nodes * per_node;
      const auto is_aligned = [&](int span) {
        if (span <= rack_ranks) return ranks % span == 0;
        return !aligns_large_groups || span == world_size || span % ranks == 0;
      };
      if (std::ranges::all_of(group_spans, is_aligned)) return nodes;
    }
  }
  return all_nodes;
}

Cluster with_nodes_per_rack(Cluster cluster, int nodes) {
  const int all_nodes = std::exchange(cluster.nodes_per_nvlink_domain, nodes);
  if (nodes < all_nodes && cluster.nodes_per_leaf % all_nodes == 0) {
    // The idle nodes leave their share of the leaves' uplinks to the job.
    cluster.nodes_per_leaf = cluster.nodes_per_leaf / all_nodes * nodes;
    cluster.oversubscription = std::max(1.0, cluster.oversubscription * nodes / all_nodes);
  }
  cluster.sources["placement"] = Source::given;
  return cluster;
}

int idle_gpus(const Cluster& cluster, int world_size, int nodes) {
  const int filled_racks = world_size / (nodes * ranks_per_node(cluster));
  return filled_racks * (cluster.nodes_per_nvlink_domain - nodes) * cluster.gpus_per_node;
}

std::optional<std::string> idle_gpus_note(const Cluster& cluster, int world_size, int nodes) {
  if (nodes == cluster.nodes_per_nvlink_domain) return std::nullopt;
  const int rack_ranks = nodes * ranks_per_node(cluster);
  return fmt::format(
      "{} GPUs are idle: the job takes {} racks, and uses {} of each rack's {} GPUs so that its "
      "groups stay within racks; placement = \"packed\" fills the racks",
      idle_gpus(cluster, world_size, nodes), internal::divide_up(world_size, rack_ranks),
      rack_ranks, cluster.nodes_per_nvlink_domain * cluster.gpus_per_node);
}

}  // namespace twinrank::simulate
