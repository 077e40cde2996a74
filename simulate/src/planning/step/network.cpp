#include "planning/step/network.h"

#include <fmt/format.h>

#include <cmath>

#include "cost/network/rack_placement.h"
#include "cost/prices/deepep.h"
#include "cost/prices/nccl.h"

namespace twinrank::simulate {
namespace {

/// A single send takes as long in any job, so it extrapolates nothing.
CallTime with_extrapolation(double seconds, Collective collective, const GroupLayout& layout,
                            const Cluster& cluster) {
  if (layout.domains == 1 || collective == Collective::send_recv) return {seconds};
  const auto measured = cluster.measured_on_network.find(to_string(collective));
  const int most_nodes =
      measured == cluster.measured_on_network.end() ? 1 : std::max(1, measured->second.most_nodes);
  return {seconds, seconds * std::max(0.0, std::log2(1.0 * layout.nodes / most_nodes))};
}

void log_link(const LogEntry& entry, const char* kind, double bytes, double bytes_per_second) {
  if (bytes == 0) return;
  TrafficLog::Link& link = entry.log->links[fmt::format("{}, for {}", kind, entry.purpose)];
  link.bytes += entry.times * bytes;
  link.busy_seconds += entry.times * bytes / bytes_per_second;
}

}  // namespace

CallTime Network::time_of(Collective collective, GroupShape group, Placement placement,
                          double bytes, const LogEntry& entry) {
  if (group.size == 1 || bytes == 0) return {};
  const auto& [view, placed_layout, busiest] = placed(group, placement, pattern_of(collective));
  const GroupLayout& layout = *placed_layout;
  const CollectivePlan plan = plan_collective(*view, layout, collective, bytes);
  if (entry.log != nullptr) {
    if (collective == Collective::send_recv) {
      entry.log->usage.note_message(layout.domains > 1, bytes);
    } else {
      entry.log->usage.note(collective, layout, bytes);
    }
    for (const BusiestLink& link : busiest) {
      log_link(entry, link.kind,
               link.load * (link.is_network ? plan.network_bytes : plan.nvlink_bytes),
               link.bytes_per_second);
    }
  }
  return with_extrapolation(plan.seconds(), collective, layout, *view);
}

CallTime Network::time_of(const DeepEpCall& call, GroupShape group, Placement placement,
                          const LogEntry& entry) {
  const auto& [view, placed_layout, busiest] = placed(group, placement, Pattern::all_pairs);
  const GroupLayout& layout = *placed_layout;
  const internal::Moe& moe = call.moe;
  const DeepEpExchange exchange{.routing = {moe.experts, moe.top_k, moe.groups, moe.top_groups},
                                .is_combine = call.is_combine,
                                .multiprocessors = view->extension->deepep.multiprocessors,
                                .copy_bytes = call.copy_bytes,
                                .ranks = static_cast<double>(layout.members),
                                .domains = static_cast<double>(layout.domains),
                                .node_ranks = static_cast<double>(layout.max_members_per_domain)};
  if (entry.log != nullptr) {
    entry.log->has_deepep = true;
    const TierBytes traffic = deepep_traffic(exchange);
    log_link(entry, internal::port_name(*view), traffic.nvlink, layout.port_bytes_per_second);
    log_link(entry, "NIC", traffic.network,
             view->nic_bytes_per_second * view->nics_per_node / view->gpus_per_node);
  }
  return with_extrapolation(deepep_exchange_seconds(exchange, *view), Collective::all_to_all,
                            layout, *view);
}

const Network::PlacedGroup& Network::placed(GroupShape group, Placement placement,
                                            Pattern pattern) {
  return groups_.get({group, placement, pattern}, [&] {
    const Cluster& view = views_.get({placement.nodes_per_rack, group.stride}, [&] {
      return strided_view(with_nodes_per_rack(cluster_, placement.nodes_per_rack), group.stride);
    });
    return place(view, group.size, placement.may_straddle, pattern);
  });
}

// Where groups do not fill an NVLink domain evenly, one of them lies across its edge.
Network::PlacedGroup Network::place(const Cluster& view, int size, bool may_straddle,
                                    Pattern pattern) {
  const int domain_gpus = domain_gpus_of(view);
  const int first = may_straddle && domain_gpus % size != 0 ? domain_gpus / size * size : 0;
  const Topology topology(view, first + size);
  GroupLayout layout(topology, internal::Members(first, /*stride=*/1, size), pattern);
  std::vector<BusiestLink> busiest = {
      {internal::port_name(view)}, {"NIC", true}, {"uplinks", true}};
  std::vector<double> loads;
  // The lists are as long as the group, and prices do not need them.
  for (const std::vector<LinkUse>& uses :
       {std::exchange(layout.nvlink_uses, {}), std::exchange(layout.network_uses, {})}) {
    for (const auto& [id, share] : uses) {
      loads.resize(std::max<std::size_t>(loads.size(), id + 1));
      loads[id] += share;
      BusiestLink& link =
          busiest[(id >= topology.first_nic() ? 1 : 0) + (id >= topology.first_uplink() ? 1 : 0)];
      if (loads[id] <= link.load) continue;
      link.load = loads[id];
      link.bytes_per_second = topology.peak_bytes_per_second(id);
    }
  }
  return {&view, std::make_unique<const GroupLayout>(std::move(layout)), std::move(busiest)};
}

}  // namespace twinrank::simulate
