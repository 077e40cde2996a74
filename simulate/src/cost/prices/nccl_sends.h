#pragma once

// How long NCCL's sends take when nothing else uses their links. An all-to-all is sends too.
// For a group that DeepEP serves, these functions give DeepEP's times.

#include "cost/prices/nccl.h"

namespace twinrank::simulate {

/// One point-to-point message of an NCCL group call, in which its rank communicates with `peers`
/// ranks.
struct P2pMessage {
  double size_bytes = 0;
  bool crosses_network = false;
  int peers = 1;
};

/// The highest rate that one message reaches, on idle links.
double send_bytes_per_second(const Cluster& cluster, const GroupLayout& layout,
                             const P2pMessage& message);
/// The time that a message takes on top of `transfer_seconds`, the time of its bytes on the links.
double send_latency_seconds(const Cluster& cluster, const GroupLayout& layout,
                            const P2pMessage& message, double transfer_seconds);

/// The highest rate at which one GPU sends over the network.
double network_send_bytes_per_second(const Cluster& cluster);

/// Each member sends a message of one size to the next member, or to all others.
CollectivePlan plan_sends(const Cluster& cluster, const GroupLayout& layout, double message_bytes,
                          bool to_all);

}  // namespace twinrank::simulate
