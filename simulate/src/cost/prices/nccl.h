#pragma once

// How long NCCL takes, with no other traffic on its links.

#include <string>

#include "cost/network/group_layout.h"

namespace twinrank::simulate {

/// A transfer, which other traffic can slow, and then a latency.
struct CollectivePlan {
  double seconds() const { return transfer_seconds + latency_seconds; }
  /// "ring LL128"
  std::string method() const {
    return *protocol == 0 ? algorithm : std::string(algorithm) + " " + protocol;
  }

  const char* algorithm = "";
  const char* protocol = "";
  double transfer_seconds = 0;
  double latency_seconds = 0;
  /// Of the layout's pattern, on each tier.
  double nvlink_bytes = 0;
  double network_bytes = 0;
};

/// The fastest of the ways in which NCCL can run it. `size_bytes` is as in CollectiveRun.
CollectivePlan plan_collective(const Cluster& cluster, const GroupLayout& layout,
                               Collective collective, double size_bytes);

/// A message, and the group of sends that it is in.
struct Posting {
  double size_bytes = 0;
  bool crosses_network = false;
  int peers = 1;
};

/// The most that one message gets of idle links.
double send_bytes_per_second(const Cluster& cluster, const GroupLayout& layout,
                             const Posting& posting);
double send_latency_seconds(const Cluster& cluster, const Posting& posting,
                            double transfer_seconds);

}  // namespace twinrank::simulate
