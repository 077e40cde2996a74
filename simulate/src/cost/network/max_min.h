#pragma once

// Max-min fair sharing: no flow can go faster except at the cost of one that is no faster.

#include <cstdint>
#include <utility>
#include <vector>

#include "cost/network/topology.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

using FlowId = std::uint32_t;

/// Which flows use which links.
struct FlowGraph {
  struct Flow {
    Path path;
    double most_bytes_per_second = kUnlimited;
    double bytes_per_second = 0;
    /// As of `updated`.
    double bytes_left = 0;
    Picoseconds updated{};
    /// At its present rate. It is negative unless an event is queued for it.
    Picoseconds end{-1};
    std::uint32_t tag = 0;
    /// How many entries the links have for it. Its number is reused once there are none.
    std::uint32_t listings = 0;
    /// 0 unless it has been approximated.
    std::uint32_t episode = 0;
  };

  struct Entry {
    FlowId flow;
    float share;
  };

  struct Link {
    double bytes_per_second = 0;
    double carried_bytes = 0;
    /// Flows that have ended stay listed until it is next solved.
    std::vector<Entry> entries;
    std::uint32_t live_entries = 0;
    std::uint32_t last_solve = 0;
    // While it is being solved: what is not yet given out, and the shares of the flows still
    // rising.
    double spare_bytes_per_second = 0;
    double rising_shares = 0;
  };

  enum class State : std::uint8_t { ended, moving, rising };

  std::vector<Link> links;
  std::vector<Flow> flows;
  /// Apart from the flows, so that a pass over a link's entries stays in the cache.
  std::vector<State> states;
};

/// Flows that are joined by the links that they share.
struct Component {
  std::vector<LinkId> links;
  std::vector<FlowId> flows;
  /// The lowest of their own limits.
  double least_limit_bytes_per_second = kUnlimited;
};

/// Raises all the rates together, and fixes each when a link or its own limit stops it. The flows
/// must be `rising`, and their links must list no others. They end up `moving`.
void share_fairly(FlowGraph& graph, const Component& component);

}  // namespace twinrank::simulate
