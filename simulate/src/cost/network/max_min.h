#pragma once

// Max-min fair sharing: no flow can go faster except at the cost of one that is no faster.

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <vector>

#include "cost/large_vector.h"
#include "cost/network/topology.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

using FlowId = std::uint32_t;

/// Which flows use which links.
struct FlowGraph {
  struct alignas(64) Flow {
    boost::container::small_vector<LinkUse, 4> path;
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
    boost::container::small_vector<Entry, 2> entries;
    std::uint32_t live_entries = 0;
    std::uint32_t last_solve = 0;
    // While it is being solved: what is not yet given out, and the shares of the flows still
    // rising.
    double spare_bytes_per_second = 0;
    double rising_shares = 0;
  };

  enum class State : std::uint8_t { ended, moving, rising };

  /// Calls `visit(flow)` for those of a link's that are in that state. They lie far apart, so it
  /// asks memory for each well before it is needed.
  template <typename Visit>
  void each_flow(const Link& link, State state, const Visit& visit) {
    constexpr std::size_t kAhead = 24;
    for (std::size_t i = 0; i < link.entries.size(); ++i) {
      if (i + kAhead < link.entries.size() && states[link.entries[i + kAhead].flow] == state) {
        prefetch(flows[link.entries[i + kAhead].flow]);
      }
      if (states[link.entries[i].flow] == state) visit(link.entries[i].flow);
    }
  }

  LargeVector<Link> links;
  LargeVector<Flow> flows;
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
