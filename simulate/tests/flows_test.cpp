// The max-min fair solver, against hand-worked cases and a naive implementation.

#include "cost/network/flows.h"

#include <gmock/gmock.h>

#include "twinrank/core/internal/random.h"

namespace twinrank::test {
namespace {

using simulate::LinkUse;
using testing::DoubleNear;
using testing::Pointwise;

struct PlannedFlow {
  std::vector<LinkUse> path;
  double size_bytes;
  double start_seconds = 0;
  double max_bytes_per_second = kUnlimited;
};

struct Scenario {
  std::vector<double> link_rates;
  std::vector<PlannedFlow> flows;
};

void expect_links_within_their_rates(const simulate::FlowGraph& graph) {
  for (const auto& link : graph.links) {
    double load = 0;
    for (const auto& [flow, share] : link.entries) {
      if (graph.states[flow] != simulate::FlowGraph::State::ended)
        load += graph.flows[flow].bytes_per_second * share;
    }
    ASSERT_LE(load, link.bytes_per_second * (1 + 1e-8));
  }
}

struct Solution {
  std::vector<double> end_seconds;
  Solver summary;
};

/// Runs the scenario through the real solver. A `compute_ends` event stands for each flow's start.
Solution solve(const Scenario& scenario, bool always_exact = true) {
  using simulate::Event;
  simulate::EventQueue events;
  simulate::Flows flows(scenario.link_rates, events, always_exact);
  for (std::uint32_t i = 0; i < scenario.flows.size(); ++i) {
    events.push(
        {simulate::after({}, scenario.flows[i].start_seconds), i, Event::Kind::compute_ends});
  }
  std::vector<double> ends(scenario.flows.size());
  while (events.advance([](const Event&) {})) {
    while (const auto event = events.take()) {
      if (event->kind == Event::Kind::compute_ends) {
        const PlannedFlow& flow = scenario.flows[event->subject];
        flows.start(flow.path, flow.size_bytes, flow.max_bytes_per_second, event->subject);
      } else if (const auto tag = flows.handle(*event)) {
        ends[*tag] = simulate::in_seconds(events.now());
      }
    }
    flows.update_rates();
    expect_links_within_their_rates(flows.graph());
  }
  return {ends, flows.summary()};
}

/// The common rate at which the unfixed flows would saturate the link.
double naive_level(const Scenario& scenario, std::size_t link, const std::vector<double>& rates,
                   const std::vector<bool>& unfixed) {
  double spare = scenario.link_rates[link];
  double shares = 0;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    for (const LinkUse& use : scenario.flows[i].path) {
      if (use.link == link)
        (unfixed[i] ? shares : spare) += unfixed[i] ? use.share : -rates[i] * use.share;
    }
  }
  return shares > 0 ? spare / shares : kUnlimited;
}

/// Progressive filling with no heap: each round fixes the one flow that has the lowest limit.
std::vector<double> naive_rates(const Scenario& scenario, std::vector<bool> unfixed) {
  std::vector<double> rates(unfixed.size());
  while (std::ranges::count(unfixed, true) > 0) {
    std::pair<double, std::size_t> lowest{kUnlimited, 0};
    for (std::size_t i = 0; i < rates.size(); ++i) {
      if (!unfixed[i]) continue;
      lowest = std::min(lowest, {scenario.flows[i].max_bytes_per_second, i});
      for (const LinkUse& use : scenario.flows[i].path)
        lowest = std::min(lowest, {naive_level(scenario, use.link, rates, unfixed), i});
    }
    rates[lowest.second] = lowest.first;
    unfixed[lowest.second] = false;
  }
  return rates;
}

/// Each flow's end time, with all rates recomputed at every start and end.
std::vector<double> naive_ends(Scenario scenario) {
  std::vector<double> ends(scenario.flows.size());
  for (double now = 0; std::ranges::count(ends, 0) > 0;) {
    std::vector<bool> active(ends.size());
    for (std::size_t i = 0; i < ends.size(); ++i)
      active[i] = ends[i] == 0 && scenario.flows[i].start_seconds <= now;
    const std::vector<double> rates = naive_rates(scenario, active);
    double next = kUnlimited;
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (ends[i] == 0) {
        next = std::min(next, active[i] ? now + (scenario.flows[i].size_bytes / rates[i])
                                        : scenario.flows[i].start_seconds);
      }
    }
    for (std::size_t i = 0; i < ends.size(); ++i) {
      scenario.flows[i].size_bytes -= rates[i] * (next - now);
      if (active[i] && scenario.flows[i].size_bytes < 1e-9) ends[i] = next;
    }
    now = next;
  }
  return ends;
}

TEST(Flows, SpeedUpWhenAnotherEnds) {
  // Flows of 6 and 12 bytes share a link of 12 B/s. Each gets 6 B/s until the small flow ends at 1
  // s. The large flow's last 6 bytes then move at 12 B/s.
  EXPECT_THAT(solve({{12}, {{{{0}}, 6}, {{{0}}, 12}}}).end_seconds, testing::ElementsAre(1, 1.5));
}

TEST(Flows, TakeTheBandwidthThatOthersCannotUse) {
  // Link 1 (4 B/s) holds flows 0 and 1 to 2 B/s each. That leaves 8 B/s of link 0 for flow 2.
  EXPECT_THAT(solve({{10, 4}, {{{{0}, {1}}, 4}, {{{1}}, 4}, {{{0}}, 8}}}).end_seconds,
              testing::ElementsAre(2, 2, 1));
  // A flow that is capped at 1 B/s leaves 9 B/s for the other flow.
  EXPECT_THAT(solve({{10}, {{{{0}}, 2, 0, 1}, {{{0}}, 9}}}).end_seconds,
              testing::ElementsAre(2, 1));
}

TEST(Flows, MatchANaiveSolver) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    internal::Random random(seed);
    const auto random_up_to = [&](int limit) {
      return static_cast<double>(1 + random.below(limit));
    };
    Scenario scenario{std::vector<double>(1 + random.below(8)),
                      std::vector<PlannedFlow>(1 + random.below(20))};
    for (double& rate : scenario.link_rates) rate = random_up_to(10);
    for (PlannedFlow& flow : scenario.flows) {
      flow = {std::vector<LinkUse>(1 + random.below(3)), random_up_to(20), random_up_to(4) - 1,
              random.below(3) == 0 ? random_up_to(4) / 2 : kUnlimited};
      for (LinkUse& use : flow.path) {
        use = {static_cast<simulate::LinkId>(random.below(std::ssize(scenario.link_rates))),
               static_cast<float>(random_up_to(4) / 2)};
      }
    }
    ASSERT_THAT(solve(scenario).end_seconds, Pointwise(DoubleNear(1e-7), naive_ends(scenario)))
        << "seed " << seed;
  }
}

TEST(Flows, AreApproximatedWithinTheBoundThatIsReported) {
  // An uneven all-to-all of 44 x 44 = 1,936 flows, well above the 512 that are solved exactly.
  constexpr simulate::LinkId kRanks = 44;
  internal::Random random(0);
  Scenario scenario{std::vector<double>(std::size_t{2} * kRanks, 1e3)};
  for (simulate::LinkId from = 0; from < kRanks; ++from) {
    for (simulate::LinkId to = 0; to < kRanks; ++to) {
      scenario.flows.push_back(
          {{{from}, {kRanks + to}}, static_cast<double>(1 + random.below(127))});
    }
  }
  const Solution exact = solve(scenario);
  const Solution approximate = solve(scenario, false);
  EXPECT_EQ(exact.summary.sharing, Solver::Sharing::exact);
  EXPECT_EQ(approximate.summary.sharing, Solver::Sharing::approximate);
  const double end = std::ranges::max(exact.end_seconds);
  EXPECT_GE(end, std::ranges::max(approximate.end_seconds) *
                     (1 - approximate.summary.error_bound - 1e-9));
  EXPECT_THAT(approximate.end_seconds, Pointwise(DoubleNear(0.01 * end), exact.end_seconds));
}

}  // namespace
}  // namespace twinrank::test
