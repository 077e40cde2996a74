// Computes the bytes that a group's collective puts on each link, for one unit of its traffic
// pattern (see Pattern). The tiers of links are NVLink, the NICs and the spine. topology.h defines
// NVLink domains, rails, pods and leaves.

#include "cost/network/group_layout.h"

#include <algorithm>
#include <map>
#include <memory_resource>
#include <unordered_map>

#include "twinrank/core/internal/cluster_extension.h"

namespace twinrank::simulate {
namespace {

/// How many of the group's members are in each node, NVLink domain, pod and rail.
struct MemberCounts {
  MemberCounts(const Topology& topology, const internal::Members& group) {
    for (int index = 0; index < group.size(); ++index) {
      const RankLocation& location = topology.location_of(group[index]);
      ++by_node[location.node];
      if (by_domain[location.domain]++ == 0) pod_by_domain.emplace(location.domain, location.pod);
      if (by_node_and_rail[{location.node, location.rail}]++ == 0)
        ++nics_by_domain[location.domain];
      ++by_pod[location.pod];
      ++by_rail[location.rail];
      ++by_pod_and_rail[{location.pod, location.rail}];
      ++by_domain_and_rail[{location.domain, location.rail}];
    }
  }

  /// The planner lays out many large groups, and would spend its time in malloc without an arena.
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<int, int> by_node{&arena}, by_domain{&arena}, by_pod{&arena},
      by_rail{&arena};
  /// The number of NICs in each domain that serve at least one member.
  std::pmr::unordered_map<int, int> nics_by_domain{&arena};
  std::pmr::map<std::pair<int, int>, int> by_node_and_rail{&arena}, by_pod_and_rail{&arena},
      by_domain_and_rail{&arena};
  /// Sorted by domain, which is the order of the rings: NCCL builds them from the hardware
  /// topology, not from the order of the ranks.
  std::pmr::map<int, int> pod_by_domain{&arena};
};

/// The bytes that one member sends over each tier for one unit of the pattern. The member receives
/// as many, except on the spine, where a ring's next and previous hops may differ.
struct MemberLoad {
  double nvlink = 0, network = 0, spine_out = 0, spine_in = 0;
};

/// Each ring passes through all n members of a domain: n - 1 of them send over NVLink, and the last
/// sends over the network. Averaged over the rings, a member sends 1 - 1/n of the bytes over
/// NVLink. A ring stays on one rail, so it crosses the spine only between pods.
MemberLoad ring_load(const MemberCounts& counts, const RankLocation& location) {
  const double in_domain = counts.by_domain.at(location.domain);
  if (counts.by_domain.size() == 1) return {.nvlink = 1};
  const auto& ring = counts.pod_by_domain;
  const auto current = ring.find(location.domain);
  const auto next = std::next(current) == ring.end() ? ring.begin() : std::next(current);
  const auto previous = std::prev(current == ring.begin() ? ring.end() : current);
  // The rings are spread evenly over the domain's NICs, and a NIC's load over the members that use
  // it.
  const double nic_load = 1.0 / counts.nics_by_domain.at(location.domain) /
                          counts.by_node_and_rail.at({location.node, location.rail});
  const int pod = current->second;
  return {.nvlink = 1 - (1 / in_domain),
          .network = nic_load,
          .spine_out = next->second != pod ? nic_load : 0,
          .spine_in = previous->second != pod ? nic_load : 0};
}

/// A member sends one byte to each peer, so each tier's load is the number of peers reached through
/// it.
MemberLoad all_pairs_load(const Topology& topology, const MemberCounts& counts,
                          const RankLocation& location, int members) {
  const int in_domain = counts.by_domain.at(location.domain);
  const int in_other_domains = members - in_domain;
  // The peers in other domains that are reached without crossing the spine.
  const int under_same_leaf =
      topology.avoids_spine_within_pod()
          ? counts.by_pod.at(location.pod) - in_domain
          : counts.by_pod_and_rail.at({location.pod, location.rail}) -
                counts.by_domain_and_rail.at({location.domain, location.rail});
  const double spine = in_other_domains - std::max(under_same_leaf, 0);
  // With PXN, messages for other rails cross NVLink first.
  const int relayed =
      uses_pxn(topology.cluster())
          ? in_other_domains - (counts.by_rail.at(location.rail) -
                                counts.by_domain_and_rail.at({location.domain, location.rail}))
          : 0;
  return {.nvlink = static_cast<double>(in_domain - 1 + relayed),
          .network = static_cast<double>(in_other_domains),
          .spine_out = spine,
          .spine_in = spine};
}

void add_member(const Topology& topology, const RankLocation& location, const MemberLoad& load,
                GroupLayout& layout) {
  // `out` is an outbound link, and the next LinkId is the matching inbound link.
  const auto use = [](std::vector<LinkUse>& uses, LinkId out, double sent, double received) {
    if (sent > 0) uses.push_back({out, static_cast<float>(sent)});
    if (received > 0) uses.push_back({out + 1, static_cast<float>(received)});
  };
  use(layout.nvlink_uses, location.port, load.nvlink, load.nvlink);
  use(layout.network_uses, location.nic, load.network, load.network);
  if (topology.spine_can_limit())
    use(layout.network_uses, location.uplink, load.spine_out, load.spine_in);
}

void add_message(const Topology& topology, int from_rank, int to_rank, GroupLayout& layout) {
  const Route route = topology.route(from_rank, to_rank);
  const std::span<const LinkUse> path = route.path();
  // The NVLink pair of links, if there is one, comes first in the path.
  const auto network = path.begin() + (route.tiers.nvlink > 0 ? 2 : 0);
  layout.nvlink_uses.insert(layout.nvlink_uses.end(), path.begin(), network);
  layout.network_uses.insert(layout.network_uses.end(), network, path.end());
  layout.traffic.add(route.tiers, /*size_bytes=*/1);
}

/// The rate, in units of the pattern per second, at which the first of these links saturates.
double bottleneck_rate(const Topology& topology, const std::vector<LinkUse>& uses) {
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<LinkId, double> loads(&arena);
  for (const auto& [link, share] : uses) loads[link] += share;
  double peak = kUnlimited;
  for (const auto& [link, load] : loads)
    peak = std::min(peak, topology.peak_bytes_per_second(link) / load);
  return peak;
}

}  // namespace

int count_simulated(const Symmetry& symmetry, const internal::Members& group) {
  int count = 0;
  for (int index = 0; index < group.size(); ++index)
    count += symmetry.is_simulated(group[index]) ? 1 : 0;
  return count;
}

Pattern pattern_of(Collective collective) {
  if (collective == Collective::all_to_all) return Pattern::all_pairs;
  return collective == Collective::send_recv ? Pattern::neighbours : Pattern::rings;
}

GroupLayout::GroupLayout(const Topology& topology, const internal::Members& group, Pattern pattern)
    : members(group.size()) {
  const MemberCounts counts(topology, group);
  nodes = static_cast<int>(counts.by_node.size());
  domains = static_cast<int>(counts.by_domain.size());
  const double simulated_share =
      static_cast<double>(count_simulated(topology.symmetry(), group)) / members;
  for (int index = 0; index < members && members > 1; ++index) {
    const RankLocation& location = topology.location_of(group[index]);
    const int in_domain = counts.by_domain.at(location.domain);
    max_members_per_domain = std::max(max_members_per_domain, in_domain);
    most_network_peers = std::max(most_network_peers, members - in_domain);
    port_bytes_per_second =
        std::min(port_bytes_per_second, topology.peak_bytes_per_second(location.port));
    // In a symmetric run only some ranks are simulated. The others are mapped onto the same links,
    // and must not load them a second time.
    const bool is_simulated = topology.symmetry().is_simulated(group[index]);
    if (pattern == Pattern::neighbours) {
      if (is_simulated) add_message(topology, group[index], group[(index + 1) % members], *this);
      continue;
    }
    MemberLoad load = pattern == Pattern::rings
                          ? ring_load(counts, location)
                          : all_pairs_load(topology, counts, location, members);
    // Without NVLink, traffic for the network leaves through the GPU's one port too.
    if (!internal::has_nvlink(topology.cluster()))
      load.nvlink = pattern == Pattern::rings ? 1 : members - 1;
    if (is_simulated) add_member(topology, location, load, *this);
    // Less than a pod may be simulated, so the share that crosses the spine is the whole group's.
    traffic.add({load.nvlink, load.network, load.spine_out}, simulated_share);
  }
  network_bytes_per_second = bottleneck_rate(topology, network_uses);
}

}  // namespace twinrank::simulate
