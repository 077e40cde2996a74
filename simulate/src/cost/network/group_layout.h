#pragma once

// How a process group is spread over the cluster, and the load that its collectives put on each
// link. The loads are computed from counts of members per node, rail and pod, so the N^2 messages
// of an all-to-all with equal splits are never listed.

#include <vector>

#include "cost/network/topology.h"
#include "twinrank/core/internal/executor.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

/// A collective's traffic pattern. Loads are given for one *unit* of traffic, which each pattern
/// defines.
enum class Pattern : std::uint8_t {
  /// Parallel rings, which together leave each NVLink domain through all its members' NICs. The
  /// unit is one byte received by every member. Trees are taken to load the links in the same
  /// proportions.
  rings,
  /// An all-to-all. The unit is one byte from every member to every other member.
  all_pairs,
  /// Send/recv. The unit is one byte from every member to the next member.
  neighbours
};

Pattern pattern_of(Collective collective);

struct GroupLayout {
  GroupLayout(const Topology& topology, const internal::Members& group, Pattern pattern);

  /// Whether DeepEP's kernels move the group's messages, and not NCCL's.
  bool is_deepep = false;
  int members = 0;
  // The numbers of nodes and NVLink domains that have a member.
  int nodes = 0;
  int domains = 0;
  /// The largest number of members in one NVLink domain.
  int max_members_per_domain = 0;
  /// The most members that any one member reaches only over the network.
  int most_network_peers = 0;
  /// The line rate of the slowest NVLink port among the members.
  double port_bytes_per_second = kUnlimited;
  /// The pattern's highest possible rate in units per second, which the most loaded NIC or uplink
  /// sets.
  double network_bytes_per_second = kUnlimited;

  // The bytes on each link and each tier for one unit of the pattern. In a symmetric run, only the
  // members that are simulated count: those below `Topology::period`.
  std::vector<LinkUse> nvlink_uses;
  std::vector<LinkUse> network_uses;
  TierBytes traffic;
};

/// How many of the group's members have a clock.
int count_simulated(const Symmetry& symmetry, const internal::Members& group);

}  // namespace twinrank::simulate
