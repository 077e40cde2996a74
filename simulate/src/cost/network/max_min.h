#pragma once

// Max-min fair sharing of links among flows. A flow is one transfer, treated as a fluid that moves
// through all the links of its path at one rate. The rates are max-min fair when no flow can be
// sped up without slowing a flow that is already no faster.
//
// For example, flows A and B share a 4 GB/s link, and A also shares a 10 GB/s link with flow C. A
// and B get 2 GB/s each, and C takes the 8 GB/s that A leaves.

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <vector>

#include "cost/large_vector.h"
#include "cost/network/topology.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

using FlowId = std::uint32_t;

/// The bipartite graph of flows and the links that they cross.
struct FlowGraph {
  /// Aligned to cache lines, so that `prefetch` covers a whole flow.
  struct alignas(64) Flow {
    boost::container::small_vector<LinkUse, 4> path;
    /// The flow's own cap, whatever the links allow: for example, what its NCCL channels can carry.
    double max_bytes_per_second = kUnlimited;
    double bytes_per_second = 0;
    /// The bytes that were still to be sent at the time `updated`.
    double bytes_left = 0;
    Picoseconds updated{};
    /// The time of the flow's queued `flow_ends` event, or negative if no valid event is queued.
    Picoseconds end{-1};
    /// The caller's identifier, which `Flows::handle` returns when the flow ends.
    std::uint32_t tag = 0;
    /// How many links' entries still refer to the flow. Its FlowId is reused once none does.
    std::uint32_t link_entries = 0;
    /// An index into `Flows::approximations_`, or 0 if the flow's rate has always been exact.
    std::uint32_t approximation = 0;
  };

  /// One flow on one link. The link carries `share` bytes for each byte of the flow.
  struct Entry {
    FlowId flow;
    float share;
  };

  struct Link {
    double bytes_per_second = 0;
    /// The total over the whole run, for reporting the busiest link.
    double carried_bytes = 0;
    /// Entries of ended flows are removed lazily: when the link is next solved, or becomes idle.
    boost::container::small_vector<Entry, 2> entries;
    /// The entries whose flows have not ended.
    std::uint32_t live_entries = 0;
    /// The number of the latest solve that included the link.
    std::uint32_t last_solve = 0;
    // The solver's scratch space: the bandwidth that is not yet allocated, and the summed shares of
    // the flows whose rates are not yet fixed.
    double spare_bytes_per_second = 0;
    double unfixed_shares = 0;
  };

  /// A flow is `unfixed` only during a solve, until the solver has set its rate.
  enum class State : std::uint8_t { ended, active, unfixed };

  /// Calls `visit(flow)` for each of the link's flows that is in `state`. A link's flows are
  /// scattered in memory, so the loop prefetches ahead.
  template <typename Visit>
  void for_each_flow(const Link& link, State state, const Visit& visit) {
    constexpr std::size_t kPrefetchDistance = 24;
    for (std::size_t i = 0; i < link.entries.size(); ++i) {
      if (i + kPrefetchDistance < link.entries.size() &&
          states[link.entries[i + kPrefetchDistance].flow] == state) {
        prefetch(flows[link.entries[i + kPrefetchDistance].flow]);
      }
      if (states[link.entries[i].flow] == state) visit(link.entries[i].flow);
    }
  }

  LargeVector<Link> links;
  LargeVector<Flow> flows;
  /// Indexed by FlowId. The states have their own compact array, so that filtering a link's
  /// entries by state stays in the cache.
  std::vector<State> states;
};

/// A connected component of the graph. Its rates do not depend on any flow outside it.
struct Component {
  std::vector<LinkId> links;
  std::vector<FlowId> flows;
  /// The lowest `max_bytes_per_second` among the flows.
  double lowest_cap_bytes_per_second = kUnlimited;
};

/// Sets the max-min fair rate of each flow in the component, and marks the flow `active`. On entry
/// all those flows must be `unfixed`, and their links must have no entries for other flows.
void solve_max_min(FlowGraph& graph, const Component& component);

}  // namespace twinrank::simulate
