// Tests folding, the use of symmetry between ranks to compute a prediction faster. Ranks that run
// the same steps share one recorded program, and ranks that also have the same timeline are
// simulated in time only once. `Solver::programs` and `Solver::clocks` count what is left of each.
// Folding must change no prediction.

#include "toy_cluster.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/data/clusters.h"

namespace twinrank::test {
namespace {

using simulate::Folding;

void expect_same_prediction(const Prediction& folded, const Prediction& unfolded) {
  EXPECT_THAT(folded.time, about_ms(in_milliseconds(unfolded.time)));
  EXPECT_THAT(folded.compute_time, about_ms(in_milliseconds(unfolded.compute_time)));
  EXPECT_EQ(folded.peak_memory_bytes, unfolded.peak_memory_bytes);
  for (const auto tier : {&Prediction::nvlink_traffic_bytes, &Prediction::network_traffic_bytes,
                          &Prediction::spine_traffic_bytes}) {
    EXPECT_NEAR(folded.*tier, unfolded.*tier, 1e-9 * unfolded.*tier);
  }
  EXPECT_EQ(folded.busiest_link.name, unfolded.busiest_link.name);
}

Cluster random_cluster(internal::Random& random) {
  Cluster cluster = data::find_cluster("dgx-h100");
  cluster.gpus_per_node = 2 << random.below(2);
  cluster.nics_per_node = 1 << random.below(3);
  cluster.nodes_per_nvlink_domain = 1 << random.below(2);
  cluster.nodes_per_leaf = 2 << random.below(5);
  cluster.oversubscription = static_cast<double>(1 << random.below(4));
  cluster.pxn = random.below(2) == 0;
  cluster.rail_optimized = random.below(2) == 0;
  return cluster;
}

TEST(Folding, EqualsUnfoldedForEveryAlgorithm) {
  internal::Random random(0);
  int folded_cases = 0;
  for (const Algorithm& algorithm : catalogue()) {
    for (int trial = 0; trial < 10; ++trial) {
      const Cluster cluster = random_cluster(random);
      const int group_size = 2 << random.below(4);
      const int data_parallel_size = static_cast<int>(1 + random.below(8));
      Parameters settings{{"dp", data_parallel_size}};
      if (algorithm.name.starts_with("ring")) settings.set("causal", random.below(2));
      if (algorithm.name == "moe") settings.set("skew", 0.5 * static_cast<double>(random.below(2)));
      SCOPED_TRACE(algorithm.name + " trial " + std::to_string(trial));
      const Workload workload = make_workload(algorithm, group_size * data_parallel_size, settings);
      const Prediction folded = simulate::estimate(algorithm, workload, cluster, {.exact = true});
      expect_same_prediction(folded, simulate::estimate(algorithm, workload, cluster,
                                                        {.folding = Folding::none, .exact = true}));
      folded_cases += folded.solver.clocks < workload.world_size ? 1 : 0;
    }
  }
  // The comparison proves nothing unless enough of the cases really fold.
  EXPECT_GT(folded_cases, 20);
}

// The outer groups and the world's shift join simulated ranks to ranks that are folded away, and
// the outer groups have their own stream, so their messages compete with the others' for links.
TEST(Folding, EqualsUnfoldedWhereGroupsContendAcrossTheFold) {
  internal::Random random(1);
  int folded_cases = 0;
  for (int trial = 0; trial < 150; ++trial) {
    const Cluster cluster = random_cluster(random);
    const int inner = 1 << random.below(4);
    const auto distance = static_cast<int>(random.below(64));
    const Body body = [=](const Rank& rank, const Tensor& x) {
      const Mesh mesh(rank, {{"outer", 64 / inner}, {"inner", inner}});
      const Group outer = mesh.along("outer", GroupStream::own);
      const std::vector<std::int64_t> rows(outer.size(), 4);
      busy(rank, mesh.along("inner").index());
      mesh.along("inner").all_gather(outer.all_reduce(outer.shift(x, distance)));
      outer.all_to_all(slice(x, 0, 0, std::int64_t{4} * outer.size()), rows, rows);
      rank.world().shift(x, distance + 1);
    };
    SCOPED_TRACE(trial);
    const Prediction folded = predict(64, body, cluster);
    folded_cases += folded.solver.clocks < 64 ? 1 : 0;
    expect_same_prediction(folded, predict(64, body, cluster, {.folding = Folding::none}));
  }
  EXPECT_GT(folded_cases, 100);
}

TEST(Folding, SharesOnlyWhatIsProved) {
  const Cluster& cluster = data::find_cluster("dgx-h100");
  // Under a causal mask each of a ring's 64 ranks has its own program, which all 2,048 rings share.
  // The network repeats after the 32 nodes under one set of leaf switches, which hold 256 ranks.
  const Solver ring =
      estimate("ring-attention-backward", 131'072, {{"dp", 2048}, {"causal", 1}}, cluster).solver;
  EXPECT_EQ(ring.programs, 64);
  EXPECT_EQ(ring.clocks, 256);

  const Prediction straggler =
      predict(64, [](const Rank& rank, const Tensor&) { busy(rank, rank.index() == 41 ? 9 : 1); });
  EXPECT_EQ(straggler.slowest_rank, 41);

  // A slow GPU leaves the programs equal, but not the timelines.
  Cluster uneven = cluster;
  uneven.slow_parts = {{.kind = SlowPart::Kind::gpu, .rank = 3, .speed = 0.9}};
  const Solver slowed = estimate("all-reduce", 512, {}, uneven).solver;
  EXPECT_EQ(slowed.programs, 1);
  EXPECT_EQ(slowed.clocks, 512);
}

TEST(Folding, TellsRanksApartByTheirInputsAndReads) {
  const Algorithm algorithm = algorithm_of([](const Rank& rank, const Tensors& in) {
    busy(rank, static_cast<double>(in.at("x").dim(0) +
                                   read(rank.zeros({DType::int64, {}}), "count").integer_at(0)));
    return Tensors{};
  });
  int reads = 0;
  const Workload workload{
      .world_size = 12,
      .input_types = [](int rank) { return TensorTypes{{"x", {DType::float32, {rank % 2}}}}; },
      .host_read =
          [&](std::string_view, int rank) {
            ++reads;
            return integers({}, {rank == 7 ? 100 : 0});
          }};
  const Prediction prediction = simulate::estimate(algorithm, workload, toy_cluster());
  // The even and the odd ranks differ in the shape of x, and rank 7 in the value that it reads.
  EXPECT_EQ(prediction.solver.programs, 3);
  EXPECT_EQ(prediction.slowest_rank, 7);
  EXPECT_EQ(reads, 12);
}

}  // namespace
}  // namespace twinrank::test
