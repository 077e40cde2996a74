// The formulas for NCCL's algorithms (ring, tree, NVLS and PAT). Each time is a transfer at the
// bottleneck's bandwidth, plus a latency. The fitted constants are the fields of `Cluster::nvlink`
// and `Cluster::network`, and those of NetworkModel.

#include "cost/prices/nccl.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cost/prices/nccl_sends.h"
#include "cost/prices/quadrature.h"
#include "twinrank/core/internal/cluster_extension.h"

namespace twinrank::simulate {
namespace {

// These constants are facts of NCCL's design, from its source, unless they say otherwise.

/// The fraction of a link's rate that carries data. LL sends 4 bytes of flags with every 4 bytes of
/// data. LL128 sends 8 with every 120, which NCCL's tuner (graph/tuning.cc) counts as 0.92.
constexpr double kLlPayload = 0.5;
constexpr double kLl128Payload = 0.92;
/// The tuner gives PAT (parallel aggregated trees) this fraction of a ring's bandwidth.
constexpr double kPatEfficiency = 0.75;
/// It also gives PAT a latency for each rank, and only part of a Simple hop for each level.
constexpr double kPatRankSeconds = 2.8e-6;
constexpr double kPatHopShare = 1 / 3.5;
/// The tuner counts three times the proxy's work for a step under Simple as under LL.
constexpr double kSimpleProxyWork = 3;
/// It counts LL128 like LL, but timings of large rings put LL128 halfway between the two.
constexpr double kLl128ProxyWork = 2;

/// The latencies and rates of one of NCCL's protocols on one group's links. LL has the lowest
/// latency and the lowest bandwidth, Simple the highest of both, and LL128 lies between.
struct Protocol {
  const char* name;
  double start_seconds, nvlink_hop_seconds, network_hop_seconds, proxy_step_seconds;
  double nvlink_bytes_per_second, network_bytes_per_second;
  /// Whether it keeps several slices in flight on the network, so that a ring's hops overlap its
  /// transfer.
  bool overlaps_hops = false;
};

std::array<Protocol, 3> protocols_for(const Cluster& cluster, const GroupLayout& layout) {
  const NcclOnNvlink& on_nvlink = cluster.nvlink;
  const NcclOnNetwork& on_network = cluster.network;
  const double proxy_step = layout.domains > 1 ? cluster.extension->network.proxy_step_seconds : 0;
  // A group with one member in each NVLink domain sends nothing over NVLink.
  const bool uses_ports = layout.max_members_per_domain > 1 || !internal::has_nvlink(cluster);
  const double nvlink =
      uses_ports ? layout.port_bytes_per_second * on_nvlink.efficiency : kUnlimited;
  const double network = layout.network_bytes_per_second * on_network.efficiency;
  const double ll_nvlink =
      uses_ports ? std::min(nvlink * kLlPayload, on_nvlink.ll_bytes_per_second) : kUnlimited;
  const auto ll128 = [](const ProtocolSeconds& time) { return time.ll + time.ll128_extra; };
  const auto simple = [&](const ProtocolSeconds& time) { return ll128(time) + time.simple_extra; };
  return {{{.name = "LL",
            .start_seconds = on_nvlink.start.ll,
            .nvlink_hop_seconds = on_nvlink.hop.ll,
            .network_hop_seconds = on_network.hop.ll,
            .proxy_step_seconds = proxy_step,
            .nvlink_bytes_per_second = ll_nvlink,
            .network_bytes_per_second = network * std::min(on_network.ll_efficiency, kLlPayload)},
           {.name = "LL128",
            .start_seconds = ll128(on_nvlink.start),
            .nvlink_hop_seconds = ll128(on_nvlink.hop),
            .network_hop_seconds = ll128(on_network.hop),
            .proxy_step_seconds = kLl128ProxyWork * proxy_step,
            .nvlink_bytes_per_second = nvlink * kLl128Payload,
            .network_bytes_per_second = network * kLl128Payload},
           {.name = "Simple",
            .start_seconds = simple(on_nvlink.start),
            .nvlink_hop_seconds = simple(on_nvlink.hop),
            .network_hop_seconds = simple(on_network.hop),
            .proxy_step_seconds = kSimpleProxyWork * proxy_step,
            .nvlink_bytes_per_second = nvlink,
            .network_bytes_per_second = network,
            .overlaps_hops = true}}};
}

/// Like NCCL's tuner, this times each algorithm and protocol that can run the collective. Below, P
/// is the number of members, and a domain is a set of GPUs that NVLink joins.
class AlgorithmChooser {
 public:
  AlgorithmChooser(const Cluster& cluster, const GroupLayout& layout, Collective collective,
                   double size_bytes)
      : cluster_(cluster), layout_(layout), collective_(collective), size_bytes_(size_bytes) {}

  CollectivePlan fastest() const {
    CollectivePlan best{.latency_seconds = kUnlimited};
    const auto consider = [&](const CollectivePlan& plan) {
      if (plan.seconds() < best.seconds()) best = plan;
    };
    const bool has_nvlink = internal::has_nvlink(cluster_);
    const bool all_reduces = collective_ == Collective::all_reduce;
    const std::array<Protocol, 3> protocols = protocols_for(cluster_, layout_);
    for (const Protocol& protocol : protocols) {
      // LL128 relies on NVLink to deliver a store of 128 bytes whole.
      if (&protocol == &protocols[1] && !has_nvlink) continue;
      consider(ring(protocol));
      if (all_reduces && spans_domains()) consider(tree(protocol));
    }
    if (all_reduces && cluster_.nvls && has_nvlink && layout_.max_members_per_domain > 2)
      consider(nvls(protocols.back()));
    // PAT serves all-gathers and reduce-scatters that have one rank in each domain, which is
    // what NCCL means by a node.
    if (!all_reduces && !is_rooted() && layout_.domains == layout_.members && spans_domains())
      consider(pat(protocols.back()));
    return best;
  }

 private:
  bool spans_domains() const { return layout_.domains > 1; }
  bool is_rooted() const {
    return collective_ == Collective::broadcast || collective_ == Collective::reduce;
  }
  double members() const { return layout_.members; }
  double tree_levels() const { return std::log2(layout_.domains); }
  /// A ring's pass brings each member every part of the data but its own.
  double others_bytes() const { return size_bytes_ * (members() - 1) / members(); }
  /// Each of two domains sends the data once, and in a larger tree a domain sends it twice.
  double tree_network_bytes() const { return size_bytes_ * std::min(layout_.domains - 1, 2); }
  /// Each level of a tree is one more stage of the pipeline to fill.
  double tree_pipeline_seconds() const {
    return tree_levels() * cluster_.network.tree_pipeline_seconds;
  }

  /// Adds the latency of the plan's hops, and the time lost to filling its pipeline.
  CollectivePlan with_hops(CollectivePlan plan, double hop_seconds,
                           double network_pipeline_seconds) const {
    const double ramp = cluster_.nvlink.ramp;
    // Within one domain the loss is ramp x sqrt(transfer time x hop latency), hence the square.
    const double pipeline_seconds =
        spans_domains() ? network_pipeline_seconds : ramp * ramp * hop_seconds;
    plan.latency_seconds +=
        hop_seconds + pipeline_loss_seconds(plan.transfer_seconds, pipeline_seconds);
    return plan;
  }

  /// The latency of a pass round the ring. It has P - 1 hops, of which one for each domain but the
  /// last crosses the network. Every step also sends some chunk over the network, which the proxy
  /// posts while the other chunks make their hops.
  double pass_seconds(const Protocol& protocol) const {
    const double hops = ((members() - layout_.domains) * protocol.nvlink_hop_seconds) +
                        ((layout_.domains - 1) * protocol.network_hop_seconds);
    return is_rooted() ? hops : in_quadrature(hops, (members() - 1) * protocol.proxy_step_seconds);
  }

  /// An all-reduce is two passes: a reduce-scatter and an all-gather. A broadcast or a
  /// reduce moves all of the data over each link.
  CollectivePlan ring(const Protocol& protocol) const {
    const double passes = collective_ == Collective::all_reduce ? 2 : 1;
    const double mean_bytes = passes * others_bytes();
    const double most_bytes = is_rooted() ? size_bytes_ : mean_bytes;
    // A member also copies its own shard, which takes `local_copy` of the time of sending it.
    const double copied_bytes =
        is_rooted() ? 0 : cluster_.nvlink.local_copy * size_bytes_ / members();
    const double port_transfer = (most_bytes + copied_bytes) / protocol.nvlink_bytes_per_second;
    const double transfer = std::max(port_transfer, most_bytes / protocol.network_bytes_per_second);
    double hops = passes * pass_seconds(protocol);
    if (protocol.overlaps_hops && spans_domains() && !is_rooted())
      hops = in_quadrature(hops, transfer) - transfer;
    CollectivePlan plan = with_hops({.algorithm = "ring",
                                     .protocol = protocol.name,
                                     .transfer_seconds = transfer,
                                     .latency_seconds = protocol.start_seconds,
                                     .nvlink_bytes = mean_bytes,
                                     .network_bytes = mean_bytes},
                                    hops, cluster_.network.ring_pipeline_seconds);
    if (spans_domains()) {
      // However much the network hides, a ring takes no less than its part within one domain.
      const double near_hops =
          passes * (layout_.max_members_per_domain - 1) * protocol.nvlink_hop_seconds;
      const double near_seconds =
          near_hops + (cluster_.nvlink.ramp * std::sqrt(port_transfer * near_hops));
      plan.latency_seconds = std::max(plan.latency_seconds, protocol.start_seconds + near_seconds);
    }
    return plan;
  }

  /// The data is reduced up and then broadcast down, so it crosses each link twice. Within a domain
  /// the members form a chain, and a double binary tree joins the domains.
  CollectivePlan tree(const Protocol& protocol) const {
    const double bytes = 2 * size_bytes_;
    const double network_bytes_per_second =
        protocol.network_bytes_per_second *
        (layout_.domains == 2 ? cluster_.extension->network.two_node_tree_efficiency : 1);
    const double transfer = std::max(bytes / protocol.nvlink_bytes_per_second,
                                     tree_network_bytes() / network_bytes_per_second) /
                            cluster_.network.tree_efficiency;
    const double hops = ((layout_.max_members_per_domain - 1) * protocol.nvlink_hop_seconds) +
                        (tree_levels() * protocol.network_hop_seconds);
    const double mean_bytes = bytes * (layout_.domains - 1) / layout_.domains;
    return with_hops({.algorithm = "tree",
                      .protocol = protocol.name,
                      .transfer_seconds = transfer,
                      .latency_seconds = protocol.start_seconds,
                      .nvlink_bytes = bytes,
                      .network_bytes = mean_bytes},
                     2 * hops, tree_pipeline_seconds());
  }

  /// NVLink SHARP: the NVLink switches reduce within a domain, and a tree joins the domains. A
  /// GPU's port carries the data once, plus the GPU's own share of the result.
  CollectivePlan nvls(const Protocol& simple) const {
    const NcclOnNvlink& model = cluster_.nvlink;
    const double port_bytes = size_bytes_ * (1 + (1.0 / layout_.max_members_per_domain));
    const double network_bytes = tree_network_bytes();
    const double transfer =
        std::max(port_bytes / (simple.nvlink_bytes_per_second * model.nvls_efficiency),
                 network_bytes / simple.network_bytes_per_second);
    return with_hops({.algorithm = spans_domains() ? "NVLS tree" : "NVLS",
                      .transfer_seconds = transfer,
                      .latency_seconds = model.start.ll,
                      .nvlink_bytes = port_bytes,
                      .network_bytes = network_bytes},
                     model.nvls_seconds + (2 * tree_levels() * simple.network_hop_seconds),
                     tree_pipeline_seconds());
  }

  /// PAT moves as many bytes as a ring, but in a logarithmic number of hops. Its latency
  /// still has a part that is linear in the ranks.
  CollectivePlan pat(const Protocol& simple) const {
    const double transfer = others_bytes() / (simple.network_bytes_per_second * kPatEfficiency);
    return with_hops(
        {.algorithm = "PAT",
         .transfer_seconds = transfer,
         .latency_seconds = simple.start_seconds,
         .nvlink_bytes = others_bytes(),
         .network_bytes = others_bytes()},
        (tree_levels() * kPatHopShare * simple.network_hop_seconds) + (members() * kPatRankSeconds),
        cluster_.network.ring_pipeline_seconds);
  }

  const Cluster& cluster_;
  const GroupLayout& layout_;
  Collective collective_;
  double size_bytes_;
};

}  // namespace

CollectivePlan plan_collective(const Cluster& cluster, const GroupLayout& layout,
                               Collective collective, double size_bytes) {
  if (collective == Collective::send_recv)
    return plan_sends(cluster, layout, size_bytes, /*to_all=*/false);
  if (collective == Collective::all_to_all)
    return plan_sends(cluster, layout, size_bytes / layout.members, /*to_all=*/true);
  return AlgorithmChooser(cluster, layout, collective, size_bytes).fastest();
}

}  // namespace twinrank::simulate
