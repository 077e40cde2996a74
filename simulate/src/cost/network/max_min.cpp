// Progressive filling: the rates of all flows rise together from zero. When a link saturates, the
// flows that cross it are *fixed* at the current rate, and the other, *unfixed* flows go on rising.
// A flow that reaches its own cap is fixed in the same way.
//
// A link carries *share* bytes for each byte of a flow. A link's *level* is the common rate at
// which the link would saturate: its spare bandwidth divided by the summed shares of its unfixed
// flows. A min-heap of levels gives the next bottleneck.

#include "cost/network/max_min.h"

#include <algorithm>
#include <functional>
#include <queue>

namespace twinrank::simulate {
namespace {

using State = FlowGraph::State;

/// Adding shares and subtracting them again leaves a rounding residue, which counts as zero. The
/// same value is the relative tolerance when levels are compared.
constexpr double kShareEpsilon = 1e-9;

class ProgressiveFilling {
 public:
  ProgressiveFilling(FlowGraph& graph, const Component& component)
      : graph_(graph), component_(component) {
    for (const LinkId id : component.links) {
      FlowGraph::Link& link = graph.links[id];
      link.spare_bytes_per_second = link.bytes_per_second;
      link.unfixed_shares = 0;
      for (const FlowGraph::Entry& entry : link.entries) link.unfixed_shares += entry.share;
      if (link.unfixed_shares > 0) levels_.emplace(fair_level(link), id);
    }
  }

  // The heap is updated lazily. Fixing a flow can only raise the levels of its other links, so a
  // stale entry is too low: it reaches the top early, and is then pushed back with the right level.
  void run(double lowest_cap) {
    while (!levels_.empty()) {
      const auto [level, id] = levels_.top();
      const FlowGraph::Link& link = graph_.links[id];
      if (link.unfixed_shares > kShareEpsilon && level > lowest_cap) {
        // Some flow reaches its own cap before any link saturates.
        lowest_cap = fix_capped_flows(level);
        continue;
      }
      levels_.pop();
      if (link.unfixed_shares <= kShareEpsilon) continue;
      if (fair_level(link) > level * (1 + kShareEpsilon)) {
        levels_.emplace(fair_level(link), id);
        continue;
      }
      graph_.for_each_flow(link, State::unfixed,
                           [&, rate = level](FlowId flow) { fix(flow, rate); });
    }
  }

 private:
  /// A rate, with the link that saturates or the flow that is capped at that rate.
  using Level = std::pair<double, std::uint32_t>;

  static double fair_level(const FlowGraph::Link& link) {
    return link.spare_bytes_per_second / link.unfixed_shares;
  }

  void fix(FlowId id, double bytes_per_second) {
    if (graph_.states[id] != State::unfixed) return;
    graph_.states[id] = State::active;
    FlowGraph::Flow& flow = graph_.flows[id];
    flow.bytes_per_second = bytes_per_second;
    for (const auto& [link, share] : flow.path) {
      graph_.links[link].spare_bytes_per_second -= bytes_per_second * share;
      graph_.links[link].unfixed_shares -= share;
    }
  }

  /// Fixes each flow whose cap is below `level` at that cap. Returns the lowest remaining cap.
  double fix_capped_flows(double level) {
    if (caps_.empty()) {
      for (const FlowId id : component_.flows) {
        if (graph_.states[id] == State::unfixed)
          caps_.emplace_back(graph_.flows[id].max_bytes_per_second, id);
      }
      std::ranges::sort(caps_, std::greater());
    }
    for (; !caps_.empty(); caps_.pop_back()) {
      const auto [cap, id] = caps_.back();
      if (cap >= level) return cap;
      fix(id, cap);
    }
    return kUnlimited;
  }

  FlowGraph& graph_;
  const Component& component_;
  std::priority_queue<Level, std::vector<Level>, std::greater<>> levels_;
  /// The unfixed flows' caps, highest first. The list is sorted only once a cap is reached, because
  /// few flows are usually left by then.
  std::vector<Level> caps_;
};

}  // namespace

void solve_max_min(FlowGraph& graph, const Component& component) {
  ProgressiveFilling(graph, component).run(component.lowest_cap_bytes_per_second);
}

}  // namespace twinrank::simulate
