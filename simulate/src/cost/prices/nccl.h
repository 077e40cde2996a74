#pragma once

// How long NCCL's collectives take when nothing else uses their links. The replay slows
// the transfers down where links are shared.

#include <cmath>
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

/// NCCL pipelines a transfer in chunks. With n chunks, their overhead grows as n, and the time to
/// fill the pipeline falls as transfer / n. At the best n, the sum of the two is proportional to
/// the square root of the transfer's time.
inline double pipeline_loss_seconds(double transfer_seconds, double pipeline_seconds) {
  return std::sqrt(transfer_seconds * pipeline_seconds);
}

}  // namespace twinrank::simulate
