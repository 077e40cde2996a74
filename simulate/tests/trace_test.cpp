// A trace records each rank's kernels and communication, without values or times. These tests check
// that a trace that was saved and read back gives the same predictions as the code that it was
// recorded from, and the same reports of deadlocks and mismatches as a live run.

#include "support/temporary_folder.h"
#include "toy_cluster.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/traces.h"

namespace twinrank::test {
namespace {

using RankBody = std::function<void(const Rank&)>;

Trace saved_and_read(const Trace& trace) {
  const TemporaryFolder folder;
  data::write_trace(folder / "saved.trace", trace);
  return data::read_trace(folder / "saved.trace");
}

Trace trace_of_body(int world_size, const RankBody& body) {
  const Description description = [&](const Rank& rank, const Tensors&) {
    body(rank);
    return Tensors{};
  };
  return record_trace(algorithm_of(description), {.world_size = world_size});
}

/// The message of the Fault that `work` throws, or an empty string if it throws none.
std::string fault_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "";
}

std::vector<Cluster> varied_clusters() {
  Cluster uneven = data::find_cluster("dgx-a100");
  uneven.jitter = 0.05;
  uneven.slow_parts = {{.kind = SlowPart::Kind::nic, .rank = 3, .speed = 0.5}};
  Cluster small_pods = data::find_cluster("dgx-h100");
  small_pods.gpus_per_node = small_pods.nics_per_node = 4;
  small_pods.nodes_per_leaf = 2;
  small_pods.oversubscription = 4;
  return {data::find_cluster("gb200-nvl72"), uneven, small_pods};
}

TEST(SavedTrace, GivesEveryAlgorithmsEstimateOnEveryCluster) {
  using simulate::Folding;
  int folded_cases = 0;
  for (const Algorithm& algorithm : catalogue()) {
    Parameters settings{{"dp", 4}};
    if (algorithm.name.starts_with("ring")) settings.set("causal", 1);
    if (algorithm.name == "moe") settings.set("skew", 0.7);
    const Workload workload = make_workload(algorithm, 32, settings);
    for (const Folding folding : {Folding::none, Folding::programs, Folding::clocks}) {
      const Trace trace = saved_and_read(record_trace(
          algorithm, workload,
          folding == Folding::none ? ProgramSharing::one_per_rank : ProgramSharing::shared));
      EXPECT_EQ(trace.name(), algorithm.name);
      EXPECT_EQ(trace.parameters(), workload.parameters);
      EXPECT_EQ(trace.input_types(), workload.input_types(0));
      for (const Cluster& cluster : varied_clusters()) {
        const simulate::EstimateOptions options{.folding = folding, .trace_ranks = 4};
        const Prediction wanted = simulate::estimate(algorithm, workload, cluster, options);
        EXPECT_EQ(simulate::estimate_trace(trace, cluster, options), wanted)
            << algorithm.name << " on " << cluster.name;
        EXPECT_EQ(trace.peak_memory_bytes(), wanted.peak_memory_bytes);
        folded_cases += wanted.solver.clocks < 32 ? 1 : 0;
      }
    }
  }
  // Enough cases must be symmetric for the estimate to simulate only some of the ranks.
  EXPECT_GE(folded_cases, std::ssize(catalogue()));
}

TEST(SavedTrace, KeepsTheRoutingOfARun) {
  const Algorithm& moe = find_algorithm("moe");
  const Problem problem = generate(make_workload(moe, 4, {}), /*seed=*/1, simulate::Backend());
  const Trace trace = saved_and_read(simulate::Backend().record_trace(moe, problem));
  EXPECT_EQ(simulate::estimate_trace(trace, toy_cluster()),
            simulate::Backend({.cluster = toy_cluster()}).run(moe, problem).prediction);
}

TEST(SavedTrace, KeepsDeclaredWorkAndIrregularGroups) {
  const Trace trace = trace_of_body(4, [](const Rank& rank) {
    const Tensor x = rank.work({.flops = 3e8, .outputs = {{DType::float32, {250'000}}}}).front();
    rank.work({.seconds = 2e-3});
    rank.group("shuffled", {2, 0, 3, 1}, GroupStream::own).broadcast(x, 2);
    rank.group("reversed", {3, 2, 1, 0}).all_reduce(x, Reduction::mean);
  });
  EXPECT_EQ(simulate::estimate_trace(saved_and_read(trace), toy_cluster(), {.trace_ranks = 4}),
            simulate::estimate_trace(trace, toy_cluster(), {.trace_ranks = 4}));
}

/// Each rank makes the same five random calls on the same groups, but one rank swaps two of its
/// calls, and may also skip its last.
RankBody program_with_one_mistake(std::uint64_t seed, int world_size) {
  return [=](const Rank& rank) {
    internal::Random random(seed);
    const Mesh mesh(rank, {{"dp", world_size / 2}, {"tp", 2}});
    const GroupStream stream = random.below(2) == 0 ? GroupStream::own : GroupStream::shared;
    const std::vector<Group> groups = {rank.world(), mesh.along("dp", stream), mesh.along("tp")};
    // Each call is an index into `groups`, and one of the three kinds of call in the loop below.
    std::vector<std::pair<std::int64_t, std::int64_t>> calls(5);
    for (auto& [group, kind] : calls) {
      group = random.below(3);
      kind = random.below(3);
    }
    const std::int64_t mistake = random.below(4);
    const bool skips = random.below(2) == 0;
    if (rank.index() == random.below(world_size)) {
      std::swap(calls[mistake], calls[mistake + 1]);
      if (skips) calls.pop_back();
    }
    Tensor x = rank.zeros({DType::float32, {4}});
    for (const auto& [index, kind] : calls) {
      const Group& group = groups[index];
      const int next = (group.index() + 1) % group.size();
      const int previous = (group.index() + group.size() - 1) % group.size();
      if (kind == 0) x = add(x, group.all_reduce(x));
      if (kind == 1) group.shift(x, 1);
      if (kind == 2) x = group.exchange({{next, x}}, {{previous, x.type()}}).front();
    }
  };
}

TEST(SavedTrace, GivesTheLiveRunsReportOfADeadlock) {
  int deadlocks = 0;
  int clean_runs = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const int world_size = 4 + (2 * static_cast<int>(seed % 3));
    const RankBody body = program_with_one_mistake(seed, world_size);
    const std::string live = fault_of(running(world_size, body));
    const Trace trace = saved_and_read(trace_of_body(world_size, body));
    EXPECT_EQ(fault_of([&] { trace.diagnose(); }), live) << "seed " << seed;
    EXPECT_EQ(fault_of([&] { simulate::estimate_trace(trace, toy_cluster()); }), live)
        << "seed " << seed;
    deadlocks += live.starts_with("deadlock") ? 1 : 0;
    clean_runs += live.empty() ? 1 : 0;
  }
  // The seeds must cover both outcomes.
  EXPECT_GT(deadlocks, 100);
  EXPECT_GT(clean_runs, 10);
}

TEST(SavedTrace, GivesTheLiveRunsReportWhereRanksShareAProgram) {
  // In each pipeline of two ranks, the first sends to the second, which never receives and goes
  // straight to the all-gather. All first ranks share one recorded program, and all second ranks
  // another.
  const RankBody body = [](const Rank& rank) {
    const Mesh mesh(rank, {{"dp", 256}, {"pp", 2}});
    const Tensor x = mesh.along("dp").shift(rank.zeros({DType::bfloat16, {8}}), 3);
    if (mesh.along("pp").index() == 0) mesh.along("pp").exchange({{1, x}}, {});
    rank.world().all_gather(x);
  };
  const Trace trace = saved_and_read(trace_of_body(512, body));
  EXPECT_EQ(trace.data().programs.size(), 2);
  const std::string live = fault_of(running(512, body));
  EXPECT_THAT(live, testing::StartsWith("deadlock"));
  EXPECT_EQ(fault_of([&] { simulate::estimate_trace(trace, toy_cluster()); }), live);
}

TEST(SavedTrace, GivesTheLiveRunsReportOfAMismatch) {
  const auto zeros = [](const Rank& rank, std::int64_t size) {
    return rank.zeros({DType::float32, {size, 2}});
  };
  // The two ranks disagree, in turn, on a shape, a root, a reduction, the splits, and a message's
  // shape.
  const std::vector<RankBody> bodies = {
      [&](const Rank& rank) { rank.world().all_gather(zeros(rank, 1 + rank.index())); },
      [&](const Rank& rank) { rank.world().broadcast(zeros(rank, 1), rank.index()); },
      [&](const Rank& rank) {
        rank.world().reduce_scatter(zeros(rank, 2),
                                    rank.index() == 0 ? Reduction::max : Reduction::mean);
      },
      [&](const Rank& rank) {
        rank.world().all_to_all(zeros(rank, 2), {1, 1}, {1 + rank.index(), 1});
      },
      [&](const Rank& rank) {
        const std::vector<Send> sends = {{1, zeros(rank, 1)}};
        const std::vector<Receive> receives = {{0, {DType::float32, {2, 2}}}};
        if (rank.index() == 0) rank.world().exchange(sends, {});
        if (rank.index() == 1) rank.world().exchange({}, receives);
      }};
  for (const RankBody& body : bodies) {
    const std::string live = fault_of(running(2, body));
    EXPECT_THAT(live, testing::HasSubstr("disagree"));
    const Trace trace = saved_and_read(trace_of_body(2, body));
    EXPECT_EQ(fault_of([&] { simulate::estimate_trace(trace, toy_cluster()); }), live);
  }
  // Both messages of this shift disagree with their receives, and either may be named.
  const Trace shifts = saved_and_read(trace_of_body(
      2, [&](const Rank& rank) { rank.world().shift(zeros(rank, 1 + rank.index()), 1); }));
  EXPECT_THAT(fault_of([&] { simulate::estimate_trace(shifts, toy_cluster()); }),
              testing::HasSubstr("a send and its receive disagree"));
}

TEST(Trace, HoldsARepeatedKernelAndExchangeOnce) {
  const Trace trace = trace_of_body(1000, [](const Rank& rank) {
    Tensor x = rank.zeros({DType::bfloat16, {16, 16}});
    for (int step = 0; step < 50; ++step) x = matmul(rank.world().shift(x, 1), x);
  });
  ASSERT_EQ(trace.data().programs.size(), 1);
  // One kernel fills x with zeros, and 50 shifts and 50 GEMMs follow.
  EXPECT_EQ(trace.data().programs.front().steps.size(), 101);
  EXPECT_EQ(trace.data().programs.front().exchanges.size(), 1);
  EXPECT_EQ(trace.data().kernels.size(), 2);
}

TEST(Trace, HoldsEachTensorFromItsCallUntilItsLastHandle) {
  const auto peak_bytes = [](bool keeps_first) {
    return trace_of_body(1,
                         [=](const Rank& rank) {
                           Tensor first = rank.zeros({DType::float32, {100}});
                           const Tensor second = rank.zeros({DType::float32, {10}});
                           if (!keeps_first) first = {};
                           rank.zeros({DType::float32, {50}});
                         })
        .peak_memory_bytes();
  };
  EXPECT_EQ(peak_bytes(/*keeps_first=*/true), 4 * (100 + 10 + 50));
  EXPECT_EQ(peak_bytes(/*keeps_first=*/false), 4 * (100 + 10));
}

}  // namespace
}  // namespace twinrank::test
