// The solver of shared links, against hand-worked cases and a naive solver.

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
  double most_bytes_per_second = kUnlimited;
};

struct Scene {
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

struct Solved {
  std::vector<double> end_seconds;
  Solver summary;
};

Solved solve(const Scene& scene, bool always_exact = true) {
  using simulate::Event;
  simulate::EventQueue events;
  simulate::Flows flows(scene.link_rates, events, always_exact);
  for (std::uint32_t i = 0; i < scene.flows.size(); ++i) {
    events.push({simulate::after({}, scene.flows[i].start_seconds), i, Event::Kind::compute_ends});
  }
  std::vector<double> ends(scene.flows.size());
  while (events.advance([](const Event&) {})) {
    while (const auto event = events.take()) {
      if (event->kind == Event::Kind::compute_ends) {
        const PlannedFlow& flow = scene.flows[event->subject];
        flows.start(flow.path, flow.size_bytes, flow.most_bytes_per_second, event->subject);
      } else if (const auto tag = flows.handle(*event)) {
        ends[*tag] = simulate::in_seconds(events.now());
      }
    }
    flows.settle();
    expect_links_within_their_rates(flows.graph());
  }
  return {ends, flows.summary()};
}

/// The most that all the rising flows can have together, on one link.
double naive_level(const Scene& scene, std::size_t link, const std::vector<double>& rates,
                   const std::vector<bool>& rising) {
  double spare = scene.link_rates[link];
  double shares = 0;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    for (const LinkUse& use : scene.flows[i].path) {
      if (use.link == link)
        (rising[i] ? shares : spare) += rising[i] ? use.share : -rates[i] * use.share;
    }
  }
  return shares > 0 ? spare / shares : kUnlimited;
}

/// Fixes the one most limited flow at a time.
std::vector<double> naive_rates(const Scene& scene, std::vector<bool> rising) {
  std::vector<double> rates(rising.size());
  while (std::ranges::count(rising, true) > 0) {
    std::pair<double, std::size_t> lowest{kUnlimited, 0};
    for (std::size_t i = 0; i < rates.size(); ++i) {
      if (!rising[i]) continue;
      lowest = std::min(lowest, {scene.flows[i].most_bytes_per_second, i});
      for (const LinkUse& use : scene.flows[i].path)
        lowest = std::min(lowest, {naive_level(scene, use.link, rates, rising), i});
    }
    rates[lowest.second] = lowest.first;
    rising[lowest.second] = false;
  }
  return rates;
}

std::vector<double> naive_ends(Scene scene) {
  std::vector<double> ends(scene.flows.size());
  for (double now = 0; std::ranges::count(ends, 0) > 0;) {
    std::vector<bool> moving(ends.size());
    for (std::size_t i = 0; i < ends.size(); ++i)
      moving[i] = ends[i] == 0 && scene.flows[i].start_seconds <= now;
    const std::vector<double> rates = naive_rates(scene, moving);
    double next = kUnlimited;
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (ends[i] == 0) {
        next = std::min(next, moving[i] ? now + (scene.flows[i].size_bytes / rates[i])
                                        : scene.flows[i].start_seconds);
      }
    }
    for (std::size_t i = 0; i < ends.size(); ++i) {
      scene.flows[i].size_bytes -= rates[i] * (next - now);
      if (moving[i] && scene.flows[i].size_bytes < 1e-9) ends[i] = next;
    }
    now = next;
  }
  return ends;
}

TEST(Flows, SpeedUpWhenAnotherEnds) {
  // Each gets 6 until the small one ends at 1 s. The last 6 then move at 12.
  EXPECT_THAT(solve({{12}, {{{{0}}, 6}, {{{0}}, 12}}}).end_seconds, testing::ElementsAre(1, 1.5));
}

TEST(Flows, TakeWhatOthersCannotUse) {
  // The second link holds its two flows to 2 each, which leaves 8 of the first for the third.
  EXPECT_THAT(solve({{10, 4}, {{{{0}, {1}}, 4}, {{{1}}, 4}, {{{0}}, 8}}}).end_seconds,
              testing::ElementsAre(2, 2, 1));
  // A flow that is limited to 1 leaves 9.
  EXPECT_THAT(solve({{10}, {{{{0}}, 2, 0, 1}, {{{0}}, 9}}}).end_seconds,
              testing::ElementsAre(2, 1));
}

TEST(Flows, EndWhenANaiveSolverSaysTheyDo) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    internal::Random random(seed);
    const auto draw = [&](int limit) { return static_cast<double>(1 + random.below(limit)); };
    Scene scene{std::vector<double>(1 + random.below(8)),
                std::vector<PlannedFlow>(1 + random.below(20))};
    for (double& rate : scene.link_rates) rate = draw(10);
    for (PlannedFlow& flow : scene.flows) {
      flow = {std::vector<LinkUse>(1 + random.below(3)), draw(20), draw(4) - 1,
              random.below(3) == 0 ? draw(4) / 2 : kUnlimited};
      for (LinkUse& use : flow.path) {
        use = {static_cast<simulate::LinkId>(random.below(std::ssize(scene.link_rates))),
               static_cast<float>(draw(4) / 2)};
      }
    }
    ASSERT_THAT(solve(scene).end_seconds, Pointwise(DoubleNear(1e-7), naive_ends(scene)))
        << "seed " << seed;
  }
}

TEST(Flows, AreApproximatedWithinTheBoundThatIsReported) {
  constexpr simulate::LinkId kRanks = 44;
  internal::Random random(0);
  Scene scene{std::vector<double>(std::size_t{2} * kRanks, 1e3)};
  for (simulate::LinkId from = 0; from < kRanks; ++from) {
    for (simulate::LinkId to = 0; to < kRanks; ++to)
      scene.flows.push_back({{{from}, {kRanks + to}}, static_cast<double>(1 + random.below(127))});
  }
  const Solved exact = solve(scene);
  const Solved quick = solve(scene, false);
  EXPECT_EQ(exact.summary.sharing, Solver::Sharing::exact);
  EXPECT_EQ(quick.summary.sharing, Solver::Sharing::approximate);
  const double end = std::ranges::max(exact.end_seconds);
  EXPECT_GE(end, std::ranges::max(quick.end_seconds) * (1 - quick.summary.error_bound - 1e-9));
  EXPECT_THAT(quick.end_seconds, Pointwise(DoubleNear(0.01 * end), exact.end_seconds));
}

}  // namespace
}  // namespace twinrank::test
