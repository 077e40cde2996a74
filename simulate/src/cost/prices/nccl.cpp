// The formulas for NCCL's algorithms (ring, tree, NVLS and PAT) and for its sends. Each time is a
// transfer at the bottleneck's bandwidth, plus a latency. The fitted constants are the fields of
// `Cluster::nvlink` and `Cluster::network`.

#include "cost/prices/nccl.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace twinrank::simulate {
namespace {

// These constants are facts of NCCL's design, from its source, and are not fitted.

/// The fraction of a link's rate that carries data. LL sends 4 bytes of flags with every 4 bytes of
/// data. LL128 sends 8 with every 120, which NCCL's tuner (graph/tuning.cc) counts as 0.92.
constexpr double kLlPayload = 0.5;
constexpr double kLl128Payload = 0.92;
/// The tuner gives PAT (parallel aggregated trees) this fraction of a ring's bandwidth.
constexpr double kPatEfficiency = 0.75;
/// Sends and receives share this many channels, each of which is one thread block.
constexpr double kSendChannels = 32;
/// A message on NVLink is spread over channels, in parts whose sizes lie between these two.
constexpr double kLeastChannelBytes = 64 << 10;
constexpr double kMostChannelBytes = 16 << 20;

/// The latencies and rates of one of NCCL's protocols on one group's links. LL has the lowest
/// latency and the lowest bandwidth, Simple the highest of both, and LL128 lies between.
struct Protocol {
  const char* name;
  double start_seconds, nvlink_hop_seconds, network_hop_seconds;
  double nvlink_bytes_per_second, network_bytes_per_second;
};

std::array<Protocol, 3> protocols_for(const Cluster& cluster, const GroupLayout& layout) {
  const NcclOnNvlink& on_nvlink = cluster.nvlink;
  const NcclOnNetwork& on_network = cluster.network;
  // A group with one member in each NVLink domain sends nothing over NVLink.
  const double nvlink = layout.max_members_per_domain > 1
                            ? layout.port_bytes_per_second * on_nvlink.efficiency
                            : kUnlimited;
  const double network = layout.network_bytes_per_second * on_network.efficiency;
  const double ll_nvlink = layout.max_members_per_domain > 1
                               ? std::min(nvlink * kLlPayload, on_nvlink.ll_bytes_per_second)
                               : kUnlimited;
  const auto ll128 = [](const ProtocolSeconds& time) { return time.ll + time.ll128_extra; };
  const auto simple = [&](const ProtocolSeconds& time) { return ll128(time) + time.simple_extra; };
  return {{{.name = "LL",
            .start_seconds = on_nvlink.start.ll,
            .nvlink_hop_seconds = on_nvlink.hop.ll,
            .network_hop_seconds = on_network.hop.ll,
            .nvlink_bytes_per_second = ll_nvlink,
            .network_bytes_per_second = network * std::min(on_network.ll_efficiency, kLlPayload)},
           {.name = "LL128",
            .start_seconds = ll128(on_nvlink.start),
            .nvlink_hop_seconds = ll128(on_nvlink.hop),
            .network_hop_seconds = ll128(on_network.hop),
            .nvlink_bytes_per_second = nvlink * kLl128Payload,
            .network_bytes_per_second = network * kLl128Payload},
           {.name = "Simple",
            .start_seconds = simple(on_nvlink.start),
            .nvlink_hop_seconds = simple(on_nvlink.hop),
            .network_hop_seconds = simple(on_network.hop),
            .nvlink_bytes_per_second = nvlink,
            .network_bytes_per_second = network}}};
}

/// NCCL pipelines a transfer in chunks. With n chunks, their overhead grows as n, and the time to
/// fill the pipeline falls as transfer / n. At the best n, the sum of the two is proportional to
/// the square root of the transfer's time.
double pipeline_loss_seconds(double transfer_seconds, double pipeline_seconds) {
  return std::sqrt(transfer_seconds * pipeline_seconds);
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
    const bool all_reduces = collective_ == Collective::all_reduce;
    const std::array<Protocol, 3> protocols = protocols_for(cluster_, layout_);
    for (const Protocol& protocol : protocols) {
      consider(ring(protocol));
      if (all_reduces && spans_domains()) consider(tree(protocol));
    }
    if (all_reduces && cluster_.nvls && layout_.max_members_per_domain > 2)
      consider(nvls(protocols.back()));
    // PAT serves all-gathers and reduce-scatters that have one rank on each node.
    if (!all_reduces && !is_rooted() && layout_.nodes == layout_.members && spans_domains())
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

  /// A pass round the ring has P - 1 hops, of which one for each domain but the last crosses the
  /// network. An all-reduce is two passes: a reduce-scatter and an all-gather. A broadcast or a
  /// reduce moves all of the data over each link.
  CollectivePlan ring(const Protocol& protocol) const {
    const double passes = collective_ == Collective::all_reduce ? 2 : 1;
    const double mean_bytes = passes * others_bytes();
    const double most_bytes = is_rooted() ? size_bytes_ : mean_bytes;
    // A member also copies its own shard, which takes `local_copy` of the time of sending it.
    const double copied_bytes =
        is_rooted() ? 0 : cluster_.nvlink.local_copy * size_bytes_ / members();
    const double transfer = std::max((most_bytes + copied_bytes) / protocol.nvlink_bytes_per_second,
                                     most_bytes / protocol.network_bytes_per_second);
    const double hops = ((members() - layout_.domains) * protocol.nvlink_hop_seconds) +
                        ((layout_.domains - 1) * protocol.network_hop_seconds);
    return with_hops({.algorithm = "ring",
                      .protocol = protocol.name,
                      .transfer_seconds = transfer,
                      .latency_seconds = protocol.start_seconds,
                      .nvlink_bytes = mean_bytes,
                      .network_bytes = mean_bytes},
                     passes * hops, cluster_.network.ring_pipeline_seconds);
  }

  /// The data is reduced up and then broadcast down, so it crosses each link twice. Within a domain
  /// the members form a chain, and a double binary tree joins the domains.
  CollectivePlan tree(const Protocol& protocol) const {
    const double bytes = 2 * size_bytes_;
    const double rate =
        std::min(protocol.nvlink_bytes_per_second, protocol.network_bytes_per_second) *
        cluster_.network.tree_efficiency;
    const double hops = ((layout_.max_members_per_domain - 1) * protocol.nvlink_hop_seconds) +
                        (tree_levels() * protocol.network_hop_seconds);
    const double mean_bytes = bytes * (layout_.domains - 1) / layout_.domains;
    return with_hops({.algorithm = "tree",
                      .protocol = protocol.name,
                      .transfer_seconds = bytes / rate,
                      .latency_seconds = protocol.start_seconds,
                      .nvlink_bytes = bytes,
                      .network_bytes = mean_bytes},
                     2 * hops, cluster_.network.tree_pipeline_seconds);
  }

  /// NVLink SHARP: the NVLink switches reduce within a domain, and a tree joins the domains. A
  /// GPU's port carries the data once, plus the GPU's own share of the result. Each of two domains
  /// sends the data once, and in a larger tree a domain sends it twice.
  CollectivePlan nvls(const Protocol& simple) const {
    const NcclOnNvlink& model = cluster_.nvlink;
    const double port_bytes = size_bytes_ * (1 + (1.0 / layout_.max_members_per_domain));
    const double network_bytes = size_bytes_ * std::min(layout_.domains - 1, 2);
    const double transfer =
        std::max(port_bytes / (simple.nvlink_bytes_per_second * model.nvls_efficiency),
                 network_bytes / simple.network_bytes_per_second);
    return with_hops({.algorithm = spans_domains() ? "NVLS tree" : "NVLS",
                      .transfer_seconds = transfer,
                      .latency_seconds = model.start.ll,
                      .nvlink_bytes = port_bytes,
                      .network_bytes = network_bytes},
                     model.nvls_seconds + (2 * tree_levels() * simple.network_hop_seconds),
                     cluster_.network.tree_pipeline_seconds);
  }

  /// PAT moves as many bytes as a ring, but in a logarithmic number of hops.
  CollectivePlan pat(const Protocol& simple) const {
    const double transfer = others_bytes() / (simple.network_bytes_per_second * kPatEfficiency);
    return with_hops({.algorithm = "PAT",
                      .transfer_seconds = transfer,
                      .latency_seconds = simple.start_seconds,
                      .nvlink_bytes = others_bytes(),
                      .network_bytes = others_bytes()},
                     tree_levels() * simple.network_hop_seconds,
                     cluster_.network.ring_pipeline_seconds);
  }

  const Cluster& cluster_;
  const GroupLayout& layout_;
  Collective collective_;
  double size_bytes_;
};

/// Each member sends a message of one size to the next member, or to all others. NVLink and the
/// network work in parallel, so the slower of the two sets the time.
CollectivePlan plan_sends(const Cluster& cluster, const GroupLayout& layout, double message_bytes,
                          bool to_all) {
  const int peers = to_all ? layout.members - 1 : 1;
  const auto plan_tier = [&](bool crosses_network, double link_bytes_per_second) {
    const P2pMessage message{message_bytes, crosses_network, peers};
    const double transfer =
        message_bytes /
        std::min(link_bytes_per_second, send_bytes_per_second(cluster, layout, message));
    return CollectivePlan{.algorithm = "sends",
                          .transfer_seconds = transfer,
                          .latency_seconds = send_latency_seconds(cluster, message, transfer),
                          .nvlink_bytes = message_bytes,
                          .network_bytes = message_bytes};
  };
  CollectivePlan slowest;
  if (const int nvlink_peers = std::min(peers, layout.max_members_per_domain - 1);
      nvlink_peers > 0) {
    slowest = plan_tier(/*crosses_network=*/false,
                        layout.port_bytes_per_second * cluster.nvlink.efficiency / nvlink_peers);
  }
  if (layout.domains == 1) return slowest;
  const CollectivePlan on_network = plan_tier(
      /*crosses_network=*/true, layout.network_bytes_per_second * cluster.network.efficiency);
  return on_network.seconds() > slowest.seconds() ? on_network : slowest;
}

}  // namespace

CollectivePlan plan_collective(const Cluster& cluster, const GroupLayout& layout,
                               Collective collective, double size_bytes) {
  if (collective == Collective::send_recv)
    return plan_sends(cluster, layout, size_bytes, /*to_all=*/false);
  if (collective == Collective::all_to_all)
    return plan_sends(cluster, layout, size_bytes / layout.members, /*to_all=*/true);
  return AlgorithmChooser(cluster, layout, collective, size_bytes).fastest();
}

// On NVLink a message's rate is that of its channels. A group within one domain divides the
// channels among its members, and a message gets more than that share only if it is huge. That is
// why a ring of mid-sized sends runs far below NVLink's rate.
double send_bytes_per_second(const Cluster& cluster, const GroupLayout& layout,
                             const P2pMessage& message) {
  if (message.crosses_network) {
    // A GPU sends through one NIC, or through several if the node has more NICs than GPUs.
    const double gpu_bytes_per_second =
        cluster.nic_bytes_per_second *
        std::max(1.0, static_cast<double>(cluster.nics_per_node) / cluster.gpus_per_node);
    return gpu_bytes_per_second * cluster.network.efficiency * cluster.network.send_efficiency;
  }
  const double own_channels = layout.domains > 1 ? kSendChannels : kSendChannels / layout.members;
  const double channels = std::max(std::min(own_channels, message.size_bytes / kLeastChannelBytes),
                                   message.size_bytes / kMostChannelBytes);
  return std::clamp(channels, 1.0, kSendChannels) * cluster.nvlink.channel_bytes_per_second;
}

// The terms are, in order: the launch, the link's own latency, the change from LL to Simple as
// messages grow, a cost for each further peer of the group call, and the filling of the pipeline.
double send_latency_seconds(const Cluster& cluster, const P2pMessage& message,
                            double transfer_seconds) {
  const NcclOnNvlink& model = cluster.nvlink;
  return model.start.ll +
         (message.crosses_network ? cluster.network.send_seconds : model.send_seconds) +
         (model.large_send_seconds * std::min(1.0, message.size_bytes / kLeastChannelBytes)) +
         (model.peer_seconds * (message.peers - 1)) +
         pipeline_loss_seconds(transfer_seconds, model.send_pipeline_seconds);
}

}  // namespace twinrank::simulate
