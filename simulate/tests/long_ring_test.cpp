// Tests the three things that make a long ring cheap to estimate, each against the plain way. A
// trace stores equal steps as a loop, shifts are replayed in rounds with no event queue, and the
// history of steps is compacted. None of them may change a prediction.

#include "cost/replay/replay.h"
#include "support/temporary_folder.h"
#include "toy_cluster.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/traces.h"

namespace twinrank::test {
namespace {

struct RingCase {
  Trace record(ProgramSharing sharing = ProgramSharing::shared) const {
    const Algorithm& algorithm = find_algorithm(name);
    return record_trace(algorithm, make_workload(algorithm, world_size, settings), sharing);
  }

  const char* name;
  int world_size;
  Parameters settings;
};

/// Short shards make a ring wait for its messages, and long ones for its kernels.
RingCase random_ring(internal::Random& random) {
  const std::int64_t ranks = 2 + random.below(23);
  const std::int64_t replicas = 1 << random.below(3);
  const std::int64_t seq = ranks * (256 << random.below(7));
  Parameters settings{{"dp", replicas}, {"seq", seq},      {"heads", 16},
                      {"kv_heads", 2},  {"head_dim", 128}, {"causal", random.below(4) > 0 ? 1 : 0}};
  settings.set("dtype", "bfloat16");
  settings.set("layout", random.below(2) == 0 ? "zigzag" : "contiguous");
  if (random.below(4) == 0) settings.set("sliding_window", 1 + random.below(seq));
  if (random.below(4) == 0) settings.set("mean_document_length", seq / 2);
  return {random.below(2) == 0 ? "ring-attention-forward" : "ring-attention-backward",
          static_cast<int>(ranks * replicas), settings};
}

Cluster random_ring_cluster(internal::Random& random) {
  Cluster cluster = data::find_cluster("dgx-h100");
  cluster.gpus_per_node = 2 << random.below(3);
  cluster.nics_per_node = 1 << random.below(3);
  cluster.nodes_per_leaf = 2;
  cluster.oversubscription = static_cast<double>(1 << random.below(3));
  cluster.jitter = 0.05 * static_cast<double>(random.below(2));
  if (random.below(4) == 0) cluster.placement = RankOrder::round_robin;
  return cluster;
}

TEST(LongRing, LoopsGiveThePredictionOfEveryStep) {
  internal::Random random(0);
  int cases_with_loops = 0;
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    const RingCase ring = random_ring(random);
    const Cluster cluster = random_ring_cluster(random);
    const Trace looped = ring.record();
    const Trace unrolled = ring.record(ProgramSharing::one_per_rank);
    ASSERT_TRUE(unrolled.data().programs.back().loops.empty());
    cases_with_loops += looped.data().programs.back().loops.empty() ? 0 : 1;
    // The timeline has the start and the end of every step of every rank.
    const simulate::EstimateOptions options{.folding = simulate::Folding::programs,
                                            .trace_ranks = ring.world_size};
    Prediction prediction = simulate::estimate_trace(looped, cluster, options);
    prediction.solver.programs = ring.world_size;
    EXPECT_TRUE(prediction == simulate::estimate_trace(unrolled, cluster, options));
    EXPECT_EQ(simulate::kernel_time_by_rank(looped, cluster),
              simulate::kernel_time_by_rank(unrolled, cluster));
    EXPECT_NO_THROW(looped.diagnose());
  }
  EXPECT_GT(cases_with_loops, 60);
}

TEST(LongRing, ProgramsDoNotGrowWithTheRingAndSurviveAFile) {
  const auto record = [](int ranks) {
    return RingCase{"ring-attention-backward", ranks, {{"causal", 1}}}.record();
  };
  const Trace trace = record(128);
  const trace::Program& middle = trace.data().program_of(64);
  EXPECT_EQ(middle.steps.size(), record(32).data().program_of(16).steps.size());
  // Every step but the last has two shifts.
  EXPECT_EQ(middle.streams[internal::kSharedCommunicationStream].step_count, (2 * 128) - 1);

  const TemporaryFolder folder;
  data::write_trace(folder / "ring.trace", trace);
  EXPECT_TRUE(simulate::estimate_trace(data::read_trace(folder / "ring.trace"), toy_cluster()) ==
              simulate::estimate_trace(trace, toy_cluster()));
}

/// The start and the end of every step, by rank and stream.
auto step_times(const Prediction& prediction) {
  std::map<std::pair<int, int>, std::vector<Picoseconds>> times;
  for (const TraceEvent& event : prediction.trace) {
    times[{event.rank, event.stream}].push_back(event.start);
    times[{event.rank, event.stream}].push_back(event.end);
  }
  return times;
}

TEST(LongRing, RoundsGiveTheTimesOfTheEventQueue) {
  internal::Random random(1);
  int by_rounds = 0;
  int left_to_events = 0;
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const RingCase ring = random_ring(random);
    const Cluster cluster = random_ring_cluster(random);
    const Trace trace = ring.record();
    const simulate::Replay replay(trace.data(), cluster, {.trace_ranks = ring.world_size});
    const std::optional<Prediction> fast = replay.by_rounds();
    ++(fast ? by_rounds : left_to_events);
    if (!fast) continue;
    const Prediction plain = replay.by_events().value_or(Prediction{});
    EXPECT_TRUE(step_times(*fast) == step_times(plain));
    EXPECT_EQ(fast->compute_time, plain.compute_time);
    EXPECT_EQ(fast->exposed_communication_time, plain.exposed_communication_time);
    EXPECT_EQ(fast->solver, plain.solver);
    EXPECT_EQ(fast->busiest_by_kind, plain.busiest_by_kind);
    EXPECT_EQ(fast->nvlink_traffic_bytes, plain.nvlink_traffic_bytes);
    EXPECT_EQ(fast->spine_traffic_bytes, plain.spine_traffic_bytes);
    EXPECT_EQ(fast->extrapolations, plain.extrapolations);
    // With jitter no two paths are equally long.
    if (cluster.jitter > 0) {
      EXPECT_EQ(fast->critical_path, plain.critical_path);
    }
  }
  EXPECT_GT(by_rounds, 50);
  EXPECT_GT(left_to_events, 10);
}

TEST(LongRing, CompactingKeepsTheCriticalPath) {
  // These ranks run about 300,000 steps, which fill the history four times. A history that keeps a
  // timeline is never compacted.
  Cluster cluster = data::find_cluster("dgx-h100");
  cluster.jitter = 0.1;
  const Trace trace =
      RingCase{"ring-attention-backward", 288, {{"causal", 1}, {"seq", 288 * 512}}}.record();
  const simulate::Replay compacted(trace.data(), cluster, {});
  const Prediction whole = simulate::estimate_trace(trace, cluster, {.trace_ranks = 1});
  ASSERT_GT(whole.critical_path.size(), 2);
  EXPECT_EQ(compacted.by_rounds().value_or(Prediction{}).critical_path, whole.critical_path);
  EXPECT_EQ(compacted.by_events().value_or(Prediction{}).critical_path, whole.critical_path);
}

TEST(LongRing, ARankThatLeavesEarlyIsDiagnosed) {
  const Body body = [](const Rank& rank, const Tensor& x) {
    for (int step = rank.index() == 2 ? 1 : 0; step < 3; ++step) rank.world().shift(x, 1);
  };
  EXPECT_THAT([&] { predict(4, body); }, throws_saying<Fault>("deadlock", "shift"));
}

}  // namespace
}  // namespace twinrank::test
