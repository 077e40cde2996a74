#pragma once

// How long NCCL's collectives and sends take when nothing else uses their links. The replay slows
// the transfers down where links are shared.

#include <string>

#include "cost/network/group_layout.h"

namespace twinrank::simulate {

/// How a collective runs. Its time has two parts: the transfer, which other traffic can slow down,
/// and a latency, which other traffic leaves alone.
struct CollectivePlan {
  double seconds() const { return transfer_seconds + latency_seconds; }
  /// The algorithm and the protocol, if there is one, as in "ring LL128".
  std::string method() const {
    return *protocol == 0 ? algorithm : std::string(algorithm) + " " + protocol;
  }

  const char* algorithm = "";
  const char* protocol = "";
  double transfer_seconds = 0;
  double latency_seconds = 0;
  /// What a member moves over NVLink and over the network, in the unit that the layout's Pattern
  /// defines. The layout turns these into each link's load.
  double nvlink_bytes = 0;
  double network_bytes = 0;
};

/// The fastest of NCCL's algorithms and protocols for this collective. `size_bytes` is nccl-tests'
/// size: the larger of a rank's input and output.
CollectivePlan plan_collective(const Cluster& cluster, const GroupLayout& layout,
                               Collective collective, double size_bytes);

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
double send_latency_seconds(const Cluster& cluster, const P2pMessage& message,
                            double transfer_seconds);

}  // namespace twinrank::simulate
