#include "cost/prices/nccl_sends.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cost/prices/deepep.h"
#include "twinrank/core/internal/cluster_extension.h"

namespace twinrank::simulate {
namespace {

// These constants are facts of NCCL's design (graph/paths.cc and enqueue.cc), and are not fitted.

/// Sends and receives share this many channels, each of which is one thread block.
constexpr double kSendChannels = 32;
/// A channel serves this many peers at once.
constexpr double kPeersPerChannel = 8;
/// A peer on the network gets a channel for each this much of the GPU's network bandwidth.
constexpr double kNetworkChannelBytesPerSecond = 14e9;
constexpr double kPcieChannelsPerPeer = 2;
/// A message on NVLink is spread over channels, in parts whose sizes lie between these two.
constexpr double kLeastChannelBytes = 64 << 10;
constexpr double kMostChannelBytes = 16 << 20;

/// A GPU sends through one NIC, or through several if the node has more NICs than GPUs.
double gpu_nic_bytes_per_second(const Cluster& cluster) {
  return cluster.nic_bytes_per_second *
         std::max(1.0, static_cast<double>(cluster.nics_per_node) / cluster.gpus_per_node);
}

/// NCCL gives all peers of a group one limit, the lowest that any of them needs. So in a group that
/// spans domains, peers on NVLink get only as many channels as the network needs. NCCL halves that
/// number until all peers fit the channels at once.
double most_channels_per_peer(const Cluster& cluster, const GroupLayout& layout) {
  const double in_domain = internal::has_nvlink(cluster) ? kSendChannels : kPcieChannelsPerPeer;
  if (layout.domains == 1) return in_domain;
  const double needed = std::min(
      in_domain, std::ceil(gpu_nic_bytes_per_second(cluster) / kNetworkChannelBytesPerSecond));
  const double fitting = kSendChannels / std::ceil(layout.members / kPeersPerChannel);
  return std::min(std::bit_ceil(static_cast<unsigned>(needed)),
                  std::bit_floor(static_cast<unsigned>(std::max(1.0, fitting))));
}

}  // namespace

double network_send_bytes_per_second(const Cluster& cluster) {
  return gpu_nic_bytes_per_second(cluster) * cluster.network.efficiency *
         cluster.network.send_efficiency;
}

// On NVLink a message's rate is that of its channels. A domain's members divide the channels, and a
// message gets more than its share only if it is huge. That is why a ring of mid-sized sends runs
// far below NVLink's rate.
double send_bytes_per_second(const Cluster& cluster, const GroupLayout& layout,
                             const P2pMessage& message) {
  if (message.crosses_network) return network_send_bytes_per_second(cluster);
  if (layout.is_deepep) return deepep_message_bytes_per_second(cluster, layout.members);
  const double share = kSendChannels / layout.max_members_per_domain;
  const double channels = std::max(std::min(share, message.size_bytes / kLeastChannelBytes),
                                   message.size_bytes / kMostChannelBytes);
  return std::clamp(channels, 1.0, most_channels_per_peer(cluster, layout)) *
         cluster.nvlink.channel_bytes_per_second;
}

double send_latency_seconds(const Cluster& cluster, const GroupLayout& layout,
                            const P2pMessage& message, double transfer_seconds) {
  if (layout.is_deepep) return deepep_message_latency_seconds(cluster);
  const NcclOnNvlink& model = cluster.nvlink;
  // The terms are, in order: the launch, the link's own latency, and the change from LL to Simple
  // as messages grow.
  double seconds =
      model.start.ll +
      (message.crosses_network ? cluster.network.send_seconds : model.send_seconds) +
      (model.large_send_seconds * std::min(1.0, message.size_bytes / kLeastChannelBytes));
  const int network_peers = std::min(message.peers, layout.most_network_peers);
  const int nvlink_peers = message.peers - network_peers;
  seconds +=
      model.peer_seconds * (message.crosses_network ? nvlink_peers : std::max(0, nvlink_peers - 1));
  if (message.crosses_network && network_peers > 1) {
    // The proxy posts the messages for further peers while the first is on its way, so the two
    // times overlap in part.
    const double proxy_seconds =
        cluster.extension->network.proxy_peer_seconds * (network_peers - 1);
    seconds = std::sqrt((seconds * seconds) + (proxy_seconds * proxy_seconds));
  }
  return seconds + pipeline_loss_seconds(transfer_seconds, model.send_pipeline_seconds);
}

// NVLink and the network work in parallel, so the slower of the two sets the time.
CollectivePlan plan_sends(const Cluster& cluster, const GroupLayout& layout, double message_bytes,
                          bool to_all) {
  const int peers = to_all ? layout.members - 1 : 1;
  const auto plan_tier = [&](bool crosses_network, double link_bytes_per_second) {
    const P2pMessage message{message_bytes, crosses_network, peers};
    const double transfer =
        message_bytes /
        std::min(link_bytes_per_second, send_bytes_per_second(cluster, layout, message));
    return CollectivePlan{
        .algorithm = "sends",
        .transfer_seconds = transfer,
        .latency_seconds = send_latency_seconds(cluster, layout, message, transfer),
        .nvlink_bytes = message_bytes,
        .network_bytes = message_bytes};
  };
  const double port = layout.port_bytes_per_second * cluster.nvlink.efficiency;
  // A PCIe port carries the messages for all peers, and an NVLink port only those for its domain.
  const double pcie_share = internal::has_nvlink(cluster) ? kUnlimited : port / peers;
  CollectivePlan slowest;
  if (const int near_peers = std::min(peers, layout.max_members_per_domain - 1); near_peers > 0)
    slowest = plan_tier(/*crosses_network=*/false, std::min(port / near_peers, pcie_share));
  if (layout.domains == 1) return slowest;
  const CollectivePlan on_network =
      plan_tier(/*crosses_network=*/true,
                std::min(layout.network_bytes_per_second * cluster.network.efficiency, pcie_share));
  return on_network.seconds() > slowest.seconds() ? on_network : slowest;
}

}  // namespace twinrank::simulate
