#pragma once

// How a group lies on the cluster, and what its collectives put on each link. The N^2 messages of
// an even all-to-all are never listed.

#include <vector>

#include "cost/network/topology.h"
#include "twinrank/core/internal/executor.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

enum class Pattern : std::uint8_t {
  /// Rings side by side, which leave a domain through all its members' NICs. A byte is one that
  /// every member takes in. Trees load the links in the same proportions.
  rings,
  /// A byte is one between each pair.
  all_pairs,
  /// A byte is one from each member to the next.
  neighbours
};

Pattern pattern_of(Collective collective);

struct GroupLayout {
  GroupLayout(const Topology& topology, const internal::Members& group, Pattern pattern);

  int members = 0;
  int nodes = 0;
  int domains = 0;
  int most_in_a_domain = 0;
  /// The peak of the slowest member's port.
  double port_bytes_per_second = kUnlimited;
  /// The peak for the pattern's bytes, which its busiest link of the network sets.
  double network_bytes_per_second = kUnlimited;

  // For each of the pattern's bytes, of the members within the topology's period.
  std::vector<LinkUse> nvlink_uses;
  std::vector<LinkUse> network_uses;
  TierBytes traffic;
};

}  // namespace twinrank::simulate
