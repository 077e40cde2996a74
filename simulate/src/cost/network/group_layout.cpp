#include "cost/network/group_layout.h"

#include <algorithm>
#include <map>
#include <memory_resource>
#include <unordered_map>

namespace twinrank::simulate {
namespace {

/// How many members each node, domain, pod or leaf has.
struct Census {
  Census(const Topology& topology, const internal::Members& group) {
    for (int index = 0; index < group.size(); ++index) {
      const Seat& seat = topology.seat(group[index]);
      ++by_node[seat.node];
      if (by_domain[seat.domain]++ == 0) pods_in_ring_order.emplace(seat.domain, seat.pod);
      if (by_node_and_rail[{seat.node, seat.rail}]++ == 0) ++nics_by_domain[seat.domain];
      ++by_pod[seat.pod];
      ++by_rail[seat.rail];
      ++by_pod_and_rail[{seat.pod, seat.rail}];
      ++by_domain_and_rail[{seat.domain, seat.rail}];
    }
  }

  /// A search lays out many large groups, and would spend its time in malloc.
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<int, int> by_node{&arena}, by_domain{&arena}, by_pod{&arena},
      by_rail{&arena}, nics_by_domain{&arena};
  std::pmr::map<std::pair<int, int>, int> by_node_and_rail{&arena}, by_pod_and_rail{&arena},
      by_domain_and_rail{&arena};
  /// By domain. NCCL lays its rings out by the hardware, whatever the ranks' order.
  std::pmr::map<int, int> pods_in_ring_order{&arena};
};

/// What one member sends and receives for each of the pattern's bytes.
struct MemberLoad {
  double nvlink = 0, network = 0, spine_out = 0, spine_in = 0;
};

MemberLoad ring_load(const Census& census, const Seat& seat) {
  const double neighbours = census.by_domain.at(seat.domain);
  if (census.by_domain.size() == 1) return {.nvlink = 1};
  const auto& ring = census.pods_in_ring_order;
  const auto own = ring.find(seat.domain);
  const auto next = std::next(own) == ring.end() ? ring.begin() : std::next(own);
  const auto previous = std::prev(own == ring.begin() ? ring.end() : own);
  // The rings are spread evenly over the NICs, however many members each serves.
  const double share = 1.0 / census.nics_by_domain.at(seat.domain) /
                       census.by_node_and_rail.at({seat.node, seat.rail});
  return {1 - (1 / neighbours), share, next->second != own->second ? share : 0,
          previous->second != own->second ? share : 0};
}

MemberLoad all_pairs_load(const Topology& topology, const Census& census, const Seat& seat,
                          int members) {
  const int in_domain = census.by_domain.at(seat.domain);
  const int outside = members - in_domain;
  const int under_leaf = topology.keeps_to_rails()
                             ? census.by_pod.at(seat.pod) - in_domain
                             : census.by_pod_and_rail.at({seat.pod, seat.rail}) -
                                   census.by_domain_and_rail.at({seat.domain, seat.rail});
  const double spine = outside - std::max(under_leaf, 0);
  // PXN takes what is for other rails across NVLink first.
  const int relayed = topology.cluster().pxn
                          ? outside - (census.by_rail.at(seat.rail) -
                                       census.by_domain_and_rail.at({seat.domain, seat.rail}))
                          : 0;
  return {static_cast<double>(in_domain - 1 + relayed), static_cast<double>(outside), spine, spine};
}

void add_member(const Topology& topology, const Seat& seat, const MemberLoad& load,
                GroupLayout& layout) {
  const auto use = [](std::vector<LinkUse>& uses, LinkId out, double sent, double received) {
    if (sent > 0) uses.push_back({out, static_cast<float>(sent)});
    if (received > 0) uses.push_back({out + 1, static_cast<float>(received)});
  };
  use(layout.nvlink_uses, seat.port, load.nvlink, load.nvlink);
  use(layout.network_uses, seat.nic, load.network, load.network);
  if (topology.spine_can_limit())
    use(layout.network_uses, seat.uplink, load.spine_out, load.spine_in);
  layout.traffic.add({load.nvlink, load.network, load.spine_out}, 1);
}

void add_message(const Topology& topology, int from_rank, int to_rank, GroupLayout& layout) {
  const Route route = topology.route(from_rank, to_rank);
  const std::span<const LinkUse> path = route.path();
  const auto network = path.begin() + (route.tiers.nvlink > 0 ? 2 : 0);
  layout.nvlink_uses.insert(layout.nvlink_uses.end(), path.begin(), network);
  layout.network_uses.insert(layout.network_uses.end(), network, path.end());
  layout.traffic.add(route.tiers, 1);
}

double peak_of(const Topology& topology, const std::vector<LinkUse>& uses) {
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<LinkId, double> loads(&arena);
  for (const auto& [link, share] : uses) loads[link] += share;
  double peak = kUnlimited;
  for (const auto& [link, load] : loads)
    peak = std::min(peak, topology.peak_bytes_per_second(link) / load);
  return peak;
}

}  // namespace

Pattern pattern_of(Collective collective) {
  if (collective == Collective::all_to_all) return Pattern::all_pairs;
  return collective == Collective::send_recv ? Pattern::neighbours : Pattern::rings;
}

GroupLayout::GroupLayout(const Topology& topology, const internal::Members& group, Pattern pattern)
    : members(group.size()) {
  const Census census(topology, group);
  nodes = static_cast<int>(census.by_node.size());
  domains = static_cast<int>(census.by_domain.size());
  for (int index = 0; index < members && members > 1; ++index) {
    const Seat& seat = topology.seat(group[index]);
    most_in_a_domain = std::max(most_in_a_domain, census.by_domain.at(seat.domain));
    port_bytes_per_second =
        std::min(port_bytes_per_second, topology.peak_bytes_per_second(seat.port));
    if (group[index] >= topology.period()) continue;
    if (pattern == Pattern::neighbours) {
      add_message(topology, group[index], group[(index + 1) % members], *this);
    } else {
      add_member(topology, seat,
                 pattern == Pattern::rings ? ring_load(census, seat)
                                           : all_pairs_load(topology, census, seat, members),
                 *this);
    }
  }
  network_bytes_per_second = peak_of(topology, network_uses);
}

}  // namespace twinrank::simulate
