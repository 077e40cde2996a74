// Tests the solver that shares links among flows, against hand-worked cases and a naive
// implementation. A flow is one transfer that moves through all the links of its path at one rate.
// The rates are max-min fair: no flow can be sped up without slowing a flow that is already no
// faster.

#include "cost/network/flows.h"

#include <gmock/gmock.h>

#include "twinrank/core/internal/random.h"

namespace twinrank::test {
namespace {

using simulate::LinkUse;
using testing::DoubleNear;
using testing::Pointwise;

struct PlannedFlow {
  /// Each of these links carries `share` bytes for each byte of the flow. The default share is 1.
  std::vector<LinkUse> path;
  double size_bytes;
  double start_seconds = 0;
  double max_bytes_per_second = kUnlimited;
};

struct Scenario {
  /// In bytes per second, indexed by `LinkUse::link`.
  std::vector<double> link_rates;
  std::vector<PlannedFlow> flows;
};

void expect_no_link_overloaded(const simulate::FlowGraph& graph) {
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

/// Runs the scenario through the real solver. The event queue has no kind of event for a flow's
/// start, since in a prediction a flow starts when some other step ends. So each start is queued as
/// a `compute_ends` event, a kind that the solver itself never queues.
Solution solve(const Scenario& scenario, bool always_exact = true) {
  using simulate::Event;
  simulate::EventQueue events;
  simulate::Flows flows(scenario.link_rates, events, always_exact);
  for (std::uint32_t i = 0; i < scenario.flows.size(); ++i) {
    events.push({.time = simulate::after(Picoseconds{0}, scenario.flows[i].start_seconds),
                 .subject = i,
                 .kind = Event::Kind::compute_ends});
  }
  std::vector<double> ends(scenario.flows.size());
  const auto prefetch_nothing = [](const Event&) {};
  while (events.advance(prefetch_nothing)) {
    while (const auto event = events.take()) {
      if (event->kind == Event::Kind::compute_ends) {
        const PlannedFlow& flow = scenario.flows[event->subject];
        flows.start(flow.path, flow.size_bytes, flow.max_bytes_per_second, /*tag=*/event->subject);
      } else if (const auto tag = flows.handle(*event)) {
        ends[*tag] = simulate::in_seconds(events.now());
      }
    }
    flows.update_rates();
    expect_no_link_overloaded(flows.graph());
  }
  return {ends, flows.summary()};
}

/// The rate at which the link would be full, if all its rising flows ran at that rate and its other
/// flows kept their `rates`.
double saturating_rate(const Scenario& scenario, std::size_t link, const std::vector<double>& rates,
                       const std::vector<bool>& is_rising) {
  double spare_bytes_per_second = scenario.link_rates[link];
  double rising_shares = 0;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    for (const LinkUse& use : scenario.flows[i].path) {
      if (use.link != link) continue;
      if (is_rising[i]) {
        rising_shares += use.share;
      } else {
        spare_bytes_per_second -= rates[i] * use.share;
      }
    }
  }
  return rising_shares > 0 ? spare_bytes_per_second / rising_shares : kUnlimited;
}

/// Max-min fair rates by progressive filling: the rates of the flows in `is_rising` rise together
/// from 0, and a flow stops rising when it reaches its own cap or one of its links is full. Each
/// round stops the one flow that has the lowest such limit. All other flows get a rate of 0.
std::vector<double> naive_rates(const Scenario& scenario, std::vector<bool> is_rising) {
  std::vector<double> rates(is_rising.size());
  while (std::ranges::count(is_rising, true) > 0) {
    // The lowest limit, and the index of its flow.
    std::pair<double, std::size_t> lowest{kUnlimited, 0};
    for (std::size_t i = 0; i < rates.size(); ++i) {
      if (!is_rising[i]) continue;
      lowest = std::min(lowest, {scenario.flows[i].max_bytes_per_second, i});
      for (const LinkUse& use : scenario.flows[i].path)
        lowest = std::min(lowest, {saturating_rate(scenario, use.link, rates, is_rising), i});
    }
    rates[lowest.second] = lowest.first;
    is_rising[lowest.second] = false;
  }
  return rates;
}

/// Each flow's end time, with all rates recomputed at every start and end. An end time of 0 marks a
/// flow that has not ended yet.
std::vector<double> naive_ends(Scenario scenario) {
  std::vector<double> ends(scenario.flows.size());
  for (double now = 0; std::ranges::count(ends, 0) > 0;) {
    std::vector<bool> active(ends.size());
    for (std::size_t i = 0; i < ends.size(); ++i)
      active[i] = ends[i] == 0 && scenario.flows[i].start_seconds <= now;
    const std::vector<double> rates = naive_rates(scenario, active);
    double next_change = kUnlimited;
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (ends[i] == 0) {
        next_change =
            std::min(next_change, active[i] ? now + (scenario.flows[i].size_bytes / rates[i])
                                            : scenario.flows[i].start_seconds);
      }
    }
    for (std::size_t i = 0; i < ends.size(); ++i) {
      scenario.flows[i].size_bytes -= rates[i] * (next_change - now);
      if (active[i] && scenario.flows[i].size_bytes < 1e-9) ends[i] = next_change;
    }
    now = next_change;
  }
  return ends;
}

TEST(Flows, SpeedUpWhenAnotherEnds) {
  // Each flow gets 6 B/s until the small one ends, at 1 s. The large flow's last 6 bytes then move
  // at 12 B/s.
  const Scenario scenario{.link_rates = {12},
                          .flows = {{.path = {{.link = 0}}, .size_bytes = 6},
                                    {.path = {{.link = 0}}, .size_bytes = 12}}};
  EXPECT_THAT(solve(scenario).end_seconds, testing::ElementsAre(1, 1.5));
}

TEST(Flows, TakeTheBandwidthThatOthersCannotUse) {
  // Link 1 (4 B/s) holds flows 0 and 1 to 2 B/s each. That leaves 8 B/s of link 0 for flow 2.
  const Scenario two_links{.link_rates = {10, 4},
                           .flows = {{.path = {{.link = 0}, {.link = 1}}, .size_bytes = 4},
                                     {.path = {{.link = 1}}, .size_bytes = 4},
                                     {.path = {{.link = 0}}, .size_bytes = 8}}};
  EXPECT_THAT(solve(two_links).end_seconds, testing::ElementsAre(2, 2, 1));
  // A flow that is capped at 1 B/s leaves 9 B/s for the other flow.
  const Scenario one_capped{
      .link_rates = {10},
      .flows = {{.path = {{.link = 0}}, .size_bytes = 2, .max_bytes_per_second = 1},
                {.path = {{.link = 0}}, .size_bytes = 9}}};
  EXPECT_THAT(solve(one_capped).end_seconds, testing::ElementsAre(2, 1));
}

TEST(Flows, MatchANaiveSolver) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    internal::Random random(seed);
    const auto random_up_to = [&](int limit) {
      return static_cast<double>(1 + random.below(limit));
    };
    Scenario scenario{.link_rates = std::vector<double>(1 + random.below(8)),
                      .flows = std::vector<PlannedFlow>(1 + random.below(20))};
    for (double& rate : scenario.link_rates) rate = random_up_to(10);
    for (PlannedFlow& flow : scenario.flows) {
      flow = {.path = std::vector<LinkUse>(1 + random.below(3)),
              .size_bytes = random_up_to(20),
              .start_seconds = random_up_to(4) - 1,
              .max_bytes_per_second = random.below(3) == 0 ? random_up_to(4) / 2 : kUnlimited};
      for (LinkUse& use : flow.path) {
        use = {.link = static_cast<simulate::LinkId>(random.below(std::ssize(scenario.link_rates))),
               .share = static_cast<float>(random_up_to(4) / 2)};
      }
    }
    ASSERT_THAT(solve(scenario).end_seconds, Pointwise(DoubleNear(1e-7), naive_ends(scenario)))
        << "seed " << seed;
  }
}

TEST(Flows, AreApproximatedWithinTheBoundThatIsReported) {
  // An uneven all-to-all of 44 x 44 = 1,936 flows, well above the 512 that are solved exactly. Rank
  // r sends on link r, and receives on link kRanks + r.
  constexpr simulate::LinkId kRanks = 44;
  internal::Random random(0);
  Scenario scenario{.link_rates = std::vector<double>(std::size_t{2} * kRanks, 1e3)};
  for (simulate::LinkId from = 0; from < kRanks; ++from) {
    for (simulate::LinkId to = 0; to < kRanks; ++to) {
      scenario.flows.push_back({.path = {{.link = from}, {.link = kRanks + to}},
                                .size_bytes = static_cast<double>(1 + random.below(127))});
    }
  }
  const Solution exact = solve(scenario);
  const Solution approximate = solve(scenario, /*always_exact=*/false);
  EXPECT_EQ(exact.summary.sharing, Solver::Sharing::exact);
  EXPECT_EQ(approximate.summary.sharing, Solver::Sharing::approximate);
  // `error_bound` promises that the exact solution's last flow ends at most that fraction sooner
  // than the approximate solution's.
  const double last_end = std::ranges::max(exact.end_seconds);
  EXPECT_GE(last_end, std::ranges::max(approximate.end_seconds) *
                          (1 - approximate.summary.error_bound - 1e-9));
  // Each flow's own end is also close: within 1% of the whole all-to-all's time.
  EXPECT_THAT(approximate.end_seconds, Pointwise(DoubleNear(0.01 * last_end), exact.end_seconds));
}

}  // namespace
}  // namespace twinrank::test
