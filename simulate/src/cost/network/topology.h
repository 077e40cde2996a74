#pragma once

// The cluster's links, where each rank sits, and the route between two ranks.
//
// - An *NVLink domain* is a node, or a rack such as an NVL72. Each GPU has one port on its domain's
//   NVLink switches, which are never the bottleneck. A GPU without NVLink has a PCIe port instead.
// - Traffic between domains leaves through the NIC nearest to the GPU. NIC i of every node is on
//   *rail* i.
// - A *pod* is `nodes_per_leaf` consecutive nodes. A rail-optimised network has one *leaf* switch
//   for each rail in each pod. Any other network has one leaf for the whole pod.
// - Traffic between two leaves crosses the *spine*. Only the leaves' uplinks to the spine are
//   modelled, with each leaf's uplinks as one link.
// - With NCCL's *PXN*, a message for another rail first crosses NVLink to the GPU in the sender's
//   node that is on the receiver's rail. Within a pod, the message then avoids the spine.
//
// Links are directed, and numbered in pairs: an even LinkId is outbound from the GPU, node or leaf,
// and the next LinkId is inbound. All NVLink ports come first, then all NICs, then all uplinks, so
// routes are computed by arithmetic and there is no routing table.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cost/network/symmetry.h"
#include "twinrank/core/cluster.h"

namespace twinrank::simulate {

using LinkId = std::uint32_t;

/// One link of a flow's path. The link carries `share` bytes for each byte of the flow. A message's
/// shares are 1, but a collective that is modelled as one flow loads its links unequally.
struct LinkUse {
  LinkId link = 0;
  float share = 1;
};

/// Traffic by tier. Bytes that cross the spine are also counted under `network`.
struct TierBytes {
  /// Adds a transfer that puts `shares` bytes on each tier for each of its `size_bytes`.
  void add(const TierBytes& shares, double size_bytes) {
    nvlink += shares.nvlink * size_bytes;
    network += shares.network * size_bytes;
    spine += shares.spine * size_bytes;
  }

  double nvlink = 0;
  double network = 0;
  double spine = 0;
};

/// A message's path: an outbound and an inbound link for each tier that it crosses. The NVLink pair
/// comes first, if there is one.
struct Route {
  std::span<const LinkUse> path() const { return std::span(uses).first(links); }

  std::array<LinkUse, 6> uses;
  std::size_t links = 0;
  /// 1 for each tier that the message crosses, and 0 for the others.
  TierBytes tiers;
};

/// A rank's location in the cluster.
struct RankLocation {
  int node = 0;
  /// The NVLink domain.
  int domain = 0;
  int pod = 0;
  /// The GPU's index within its node.
  int gpu = 0;
  int rail = 0;
  // The outbound links of the GPU's NVLink port, its NIC and its leaf. Add 1 for the inbound links.
  LinkId port = 0;
  LinkId nic = 0;
  LinkId uplink = 0;
};

/// `cluster.ranks_per_node`, where 0 stands for all of a node's GPUs.
int ranks_per_node(const Cluster& cluster);
/// PXN relays over NVLink, so GPUs without NVLink cannot use it.
bool uses_pxn(const Cluster& cluster);

class Topology {
 public:
  /// A rank that is not simulated gets the links of the one that stands for it. A message that
  /// leaves a period then loads the same inbound link as the equivalent message that enters it.
  Topology(const Cluster& cluster, const Symmetry& symmetry);
  Topology(const Cluster& cluster, int world_size)
      : Topology(cluster, Symmetry::none(world_size)) {}

  const Cluster& cluster() const { return *cluster_; }
  const Symmetry& symmetry() const { return symmetry_; }
  const RankLocation& location_of(int rank) const { return locations_[rank]; }

  /// Whether a leaf is oversubscribed or a straggler. Otherwise the uplinks can never be the
  /// bottleneck, and paths omit them to save solver time.
  bool spine_can_limit() const { return spine_can_limit_; }
  /// Whether every message within a pod avoids the spine, through PXN or because the pod has one
  /// leaf.
  bool avoids_spine_within_pod() const { return !cluster_->rail_optimized || uses_pxn(*cluster_); }
  /// The two ranks must differ.
  Route route(int from_rank, int to_rank) const;

  /// The link's line rate, reduced if the link is a straggler.
  double peak_bytes_per_second(LinkId link) const { return peak_rates_[link]; }
  /// The bandwidth that NCCL reaches on each link, indexed by LinkId.
  std::vector<double> usable_bytes_per_second() const;
  LinkId first_nic() const { return first_nic_; }
  LinkId first_uplink() const { return first_uplink_; }
  /// For reports: "NIC 3 of node 0, out".
  std::string name_of(LinkId link) const;

 private:
  void apply_straggler(const SlowPart& part);

  const Cluster* cluster_;
  Symmetry symmetry_;
  /// The same, counted in nodes.
  Symmetry node_symmetry_;
  /// If a node has more NICs than GPUs, each GPU's NICs count as one faster NIC on one rail.
  int rails_;
  int leaves_per_pod_;
  LinkId first_nic_ = 0;
  LinkId first_uplink_ = 0;
  bool spine_can_limit_;
  std::vector<RankLocation> locations_;
  std::vector<double> peak_rates_;
};

}  // namespace twinrank::simulate
