// Numbers the cluster's links, places the ranks, and routes messages. topology.h defines rails,
// pods and leaves. Links come in pairs, outbound and then inbound, which is why indices are
// doubled.

#include "cost/network/topology.h"

#include <algorithm>
#include <numeric>

#include "twinrank/core/internal/cluster_extension.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;

/// The physical node for each of the job's nodes: in order, or shuffled for `scattered` placement.
std::vector<int> order_of_nodes(const Cluster& cluster, int nodes) {
  std::vector<int> order(nodes);
  std::iota(order.begin(), order.end(), 0);
  if (cluster.placement != RankOrder::scattered) return order;
  internal::Random random(cluster.seed, "placement", 0);
  for (int i = nodes - 1; i > 0; --i) std::swap(order[i], order[random.below(i + 1)]);
  return order;
}

Symmetry in_units_of(const Symmetry& symmetry, int unit) {
  const auto units = [&](int count) { return static_cast<int>(divide_up(count, unit)); };
  return {units(symmetry.world_size), units(symmetry.block), units(symmetry.period)};
}

}  // namespace

int ranks_per_node(const Cluster& cluster) {
  return cluster.ranks_per_node > 0 ? cluster.ranks_per_node : cluster.gpus_per_node;
}

bool uses_pxn(const Cluster& cluster) { return cluster.pxn && internal::has_nvlink(cluster); }

Topology::Topology(const Cluster& cluster, const Symmetry& symmetry)
    : cluster_(&cluster),
      symmetry_(symmetry),
      node_symmetry_(in_units_of(symmetry, ranks_per_node(cluster))),
      rails_(std::min(cluster.nics_per_node, cluster.gpus_per_node)),
      leaves_per_pod_(cluster.rail_optimized ? rails_ : 1),
      spine_can_limit_(cluster.oversubscription > 1) {
  const int per_node = ranks_per_node(cluster);
  const int world_size = symmetry.world_size;
  const auto [nodes, block_nodes, period_nodes] = node_symmetry_;
  // Only the simulated ranks' nodes and pods have links. Every other node is folded onto one.
  const int folded_nodes = node_symmetry_.clocks();
  const auto folded_pods = static_cast<int>(divide_up(folded_nodes, cluster.nodes_per_leaf));
  const double node_rate = cluster.nic_bytes_per_second * cluster.nics_per_node;
  // Appends `count` x `each` pairs of links, and returns the next free LinkId.
  const auto add_links = [&](int count, int each, double rate) {
    peak_rates_.resize(peak_rates_.size() + (std::size_t{2} * count * each), rate);
    return static_cast<LinkId>(peak_rates_.size());
  };
  first_nic_ =
      add_links(folded_nodes, cluster.gpus_per_node, internal::port_bytes_per_second(cluster));
  first_uplink_ = add_links(folded_nodes, rails_, node_rate / rails_);
  // A leaf's uplinks carry the summed rate of the NICs below it, divided by the oversubscription.
  add_links(folded_pods, leaves_per_pod_,
            node_rate * cluster.nodes_per_leaf / leaves_per_pod_ / cluster.oversubscription);

  const std::vector<int> order = order_of_nodes(cluster, nodes);
  const bool is_round_robin = cluster.placement == RankOrder::round_robin;
  locations_.reserve(world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    const int node = order[is_round_robin ? rank % nodes : rank / per_node];
    const int gpu = is_round_robin ? rank / nodes : rank % per_node;
    // Neighbouring GPUs share a NIC if there are fewer NICs than GPUs.
    const int rail = gpu * rails_ / cluster.gpus_per_node;
    const int folded_node = (node / block_nodes * period_nodes) + (node % period_nodes);
    const int leaf =
        (folded_node / cluster.nodes_per_leaf * leaves_per_pod_) + (rail % leaves_per_pod_);
    locations_.push_back(
        {.node = node,
         .domain = node / cluster.nodes_per_nvlink_domain,
         .pod = node / cluster.nodes_per_leaf,
         .gpu = gpu,
         .rail = rail,
         .port = static_cast<LinkId>(2 * ((folded_node * cluster.gpus_per_node) + gpu)),
         .nic = first_nic_ + (2 * ((folded_node * rails_) + rail)),
         .uplink = first_uplink_ + (2 * leaf)});
  }
  for (const SlowPart& part : cluster.slow_parts) {
    if (part.rank < world_size && part.kind != SlowPart::Kind::gpu) apply_straggler(part);
  }
}

void Topology::apply_straggler(const SlowPart& part) {
  const RankLocation& location = locations_[part.rank];
  LinkId out = part.kind == SlowPart::Kind::nvlink ? location.port : location.nic;
  if (part.kind == SlowPart::Kind::leaf) {
    out = location.uplink;
    spine_can_limit_ = true;
  }
  peak_rates_[out] *= part.speed;
  peak_rates_[out + 1] *= part.speed;
}

Route Topology::route(int from_rank, int to_rank) const {
  RankLocation from = locations_[from_rank];
  const RankLocation& to = locations_[to_rank];
  Route route;
  // Both arguments are outbound links. The receiver's inbound link is the next LinkId.
  const auto cross = [&](LinkId out, LinkId other_end) {
    route.uses[route.links++] = {out};
    route.uses[route.links++] = {other_end + 1};
  };
  if (from.domain == to.domain) {
    cross(from.port, to.port);
    route.tiers.nvlink = 1;
    return route;
  }
  if (!internal::has_nvlink(*cluster_)) {
    // A GPU reaches its NIC through the PCIe port that also carries its traffic within the node.
    cross(from.port, to.port);
    route.tiers.nvlink = 1;
  } else if (cluster_->pxn && from.rail != to.rail) {
    // The relay is the GPU in the sender's node that has the receiver's index. From here on, `from`
    // has the relay's NIC and leaf.
    cross(from.port, from.port + (2 * (to.gpu - from.gpu)));
    route.tiers.nvlink = 1;
    from.nic += 2 * (to.rail - from.rail);
    if (cluster_->rail_optimized) from.uplink += 2 * (to.rail - from.rail);
    from.rail = to.rail;
  }
  cross(from.nic, to.nic);
  route.tiers.network = 1;
  // The two NICs are on different leaves.
  if (from.pod != to.pod || (cluster_->rail_optimized && from.rail != to.rail)) {
    if (spine_can_limit_) cross(from.uplink, to.uplink);
    route.tiers.spine = 1;
  }
  return route;
}

std::vector<double> Topology::usable_bytes_per_second() const {
  std::vector<double> rates = peak_rates_;
  for (LinkId link = 0; link < rates.size(); ++link) {
    rates[link] *= link < first_nic_ ? cluster_->nvlink.efficiency : cluster_->network.efficiency;
  }
  return rates;
}

std::string Topology::name_of(LinkId link) const {
  const auto name = [&](std::string_view part, std::string_view owner, LinkId first,
                        int per_owner) {
    const int index = static_cast<int>(link - first) / 2;
    const int owner_nodes = owner == "pod" ? cluster_->nodes_per_leaf : 1;
    const int node = node_symmetry_.rank_of(index / per_owner * owner_nodes);
    return fmt::format("{} {} of {} {}, {}", part, index % per_owner, owner, node / owner_nodes,
                       link % 2 == 0 ? "out" : "in");
  };
  if (link < first_nic_) {
    return name(fmt::format("{} of GPU", internal::port_name(*cluster_)), "node", /*first=*/0,
                cluster_->gpus_per_node);
  }
  if (link < first_uplink_) return name("NIC", "node", first_nic_, rails_);
  return name("uplinks of leaf", "pod", first_uplink_, leaves_per_pod_);
}

}  // namespace twinrank::simulate
