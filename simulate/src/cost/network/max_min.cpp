#include "cost/network/max_min.h"

#include <algorithm>
#include <functional>
#include <queue>

namespace twinrank::simulate {
namespace {

using State = FlowGraph::State;

/// Sums of shares leave a little over when all have been taken off again.
constexpr double kNoShare = 1e-9;

class Filling {
 public:
  Filling(FlowGraph& graph, const Component& component) : graph_(graph), component_(component) {
    for (const LinkId id : component.links) {
      FlowGraph::Link& link = graph.links[id];
      link.spare_bytes_per_second = link.bytes_per_second;
      link.rising_shares = 0;
      for (const FlowGraph::Entry& entry : link.entries) link.rising_shares += entry.share;
      if (link.rising_shares > 0) levels_.emplace(fair_level(link), id);
    }
  }

  // A link's level only rises as others' flows are fixed, so one that is out of date is too low.
  void run(double least_limit) {
    while (!levels_.empty()) {
      const auto [level, id] = levels_.top();
      const FlowGraph::Link& link = graph_.links[id];
      if (link.rising_shares > kNoShare && level > least_limit) {
        least_limit = fix_limited_flows(level);
        continue;
      }
      levels_.pop();
      if (link.rising_shares <= kNoShare) continue;
      if (fair_level(link) > level * (1 + kNoShare)) {
        levels_.emplace(fair_level(link), id);
        continue;
      }
      graph_.each_flow(link, State::rising, [&, rate = level](FlowId flow) { fix(flow, rate); });
    }
  }

 private:
  using Level = std::pair<double, std::uint32_t>;

  static double fair_level(const FlowGraph::Link& link) {
    return link.spare_bytes_per_second / link.rising_shares;
  }

  void fix(FlowId id, double bytes_per_second) {
    if (graph_.states[id] != State::rising) return;
    graph_.states[id] = State::moving;
    FlowGraph::Flow& flow = graph_.flows[id];
    flow.bytes_per_second = bytes_per_second;
    for (const auto& [link, share] : flow.path) {
      graph_.links[link].spare_bytes_per_second -= bytes_per_second * share;
      graph_.links[link].rising_shares -= share;
    }
  }

  /// Those whose own limit is below the level. Returns the next limit.
  double fix_limited_flows(double level) {
    if (limits_.empty()) {
      for (const FlowId id : component_.flows) {
        if (graph_.states[id] == State::rising)
          limits_.emplace_back(graph_.flows[id].most_bytes_per_second, id);
      }
      std::ranges::sort(limits_, std::greater());
    }
    for (; !limits_.empty(); limits_.pop_back()) {
      const auto [limit, id] = limits_.back();
      if (limit >= level) return limit;
      fix(id, limit);
    }
    return kUnlimited;
  }

  FlowGraph& graph_;
  const Component& component_;
  std::priority_queue<Level, std::vector<Level>, std::greater<>> levels_;
  /// Highest first. It is made only when one is reached, as few flows are left by then.
  std::vector<Level> limits_;
};

}  // namespace

void share_fairly(FlowGraph& graph, const Component& component) {
  Filling(graph, component).run(component.least_limit_bytes_per_second);
}

}  // namespace twinrank::simulate
