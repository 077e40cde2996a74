// Compute, streams and memory, against pencil and paper.

#include <cmath>

#include "toy_cluster.h"
#include "twinrank/core/attention.h"

namespace twinrank::test {
namespace {

using namespace std::chrono_literals;

TEST(Kernels, ThatOnlyMoveDataTakeTheirBytesOrALaunch) {
  const Body sum = [](const Rank&, const Tensor& x) { add(x, x); };
  EXPECT_EQ(predict(1, sum).time, 3ms);
  Cluster cluster = toy_cluster();
  cluster.gpu.launch_seconds = 5e-3;
  EXPECT_EQ(predict(1, sum, cluster).time, 5ms);
}

TEST(Kernels, MultiplyInWholeTilesAndWaves) {
  Cluster cluster = toy_cluster();
  cluster.gpu.memory_bytes_per_second = 1e18;
  const Body square = [](const Rank&, const Tensor& x) { matmul(x, x); };
  // Each side of 500 is rounded up to 512.
  EXPECT_THAT(predict(1, square, cluster).time, about_ms(2 * std::pow(512, 3) / 1e7));
  // Loads limit each tile, and no split pays, so the best is one wave of the 8 largest.
  cluster.gpu.multiprocessors = 9;
  cluster.gemm = {.tile_bytes_per_second = 1e7, .wave_loss = 1, .split_seconds = 1};
  EXPECT_THAT(predict(1, square, cluster).time, about_ms(512 * (256 + 128) * 4 / 1e4));
}

TEST(Kernels, AttendOnlyToUnmaskedPairsAndTheDiagonal) {
  const auto with = [](AttentionMask mask) {
    return predict(1,
                   [=](const Rank&, const Tensor& x) {
                     const Tensor q = reshape(x, {1, 5000, 1, 50});
                     attend(q, q, q, {1, mask});
                   })
        .time;
  };
  // 4 x 50 flops a pair: 20 ns.
  EXPECT_EQ(with({}), 25'000'000 * 20ns);
  EXPECT_EQ(with({.causal = true}), (12'502'500 + (5000 * 64)) * 20ns);
  EXPECT_EQ(with({.first_query = 2500, .key_limit = 1000}), 2'500'000 * 20ns);
}

TEST(Streams, OverlapCommunicationWithLaterComputeOnly) {
  const auto shift_then_compute = [](const Rank& rank, const Tensor& x) {
    const Tensor next = rank.world().shift(x, 1);
    busy(rank, 4);
    busy(rank, 2, {next});
  };
  const Prediction overlapped = predict(2, shift_then_compute);
  EXPECT_EQ(overlapped.time, 11ms + 2ms);
  EXPECT_EQ(overlapped.compute_time, 6ms);

  const auto straggler_then_shift = [](const Rank& rank, const Tensor& x) {
    busy(rank, rank.index() == 1 ? 30 : 0);
    rank.world().shift(x, 1);
  };
  const Prediction late = predict(2, straggler_then_shift);
  EXPECT_EQ(late.time, 30ms + 11ms);
  EXPECT_EQ(late.slowest_rank, 0);
  EXPECT_EQ(late.idle_time, 30ms);
  EXPECT_EQ(late.exposed_communication_time, 11ms);
  // The path crosses from the straggler's work to the other rank's shift.
  ASSERT_EQ(late.critical_path.size(), 2);
  EXPECT_EQ(late.critical_path[0].operation, "work");
  EXPECT_EQ(late.critical_path[0].time, 30ms);
  EXPECT_THAT(late.critical_path[1].site, testing::StartsWith("cost_test.cpp:"));
}

TEST(Streams, ComputeSlowsWhileCommunicationRunsBesideIt) {
  Cluster cluster = toy_cluster();
  cluster.gpu.overlap_slowdown = 0.2;
  const Body body = [](const Rank& rank, const Tensor& x) {
    rank.world().shift(x, 1);
    busy(rank, 50);
  };
  EXPECT_THAT(predict(2, body, cluster).time, about_ms(50 + (0.2 * 11)));
}

TEST(Stragglers, ComeFromSlowGpusAndSeededJitter) {
  const Body work = [](const Rank& rank, const Tensor&) { busy(rank, 10); };
  Cluster cluster = toy_cluster();
  cluster.slow_parts = {{SlowPart::Kind::gpu, 5, 0.5}};
  EXPECT_EQ(predict(8, work, cluster).time, 20ms);
  EXPECT_EQ(predict(8, work, cluster).slowest_rank, 5);
  EXPECT_THAT(predict(4, work, cluster).warnings,
              testing::ElementsAre(testing::HasSubstr("rank 5")));
  cluster = toy_cluster();
  cluster.jitter = 0.1;
  const Prediction jittered = predict(1000, work, cluster);
  // The slowest of 1,000 is about three deviations late.
  EXPECT_NEAR(in_milliseconds(jittered.time), 13, 0.5);
  EXPECT_EQ(predict(1000, work, cluster), jittered);
  cluster.seed = 1;
  EXPECT_NE(predict(1000, work, cluster).time, jittered.time);
}

TEST(Streams, AReadHoldsBackWhatFollows) {
  const auto body = [](const Rank& rank, const Tensor& x) {
    read(rank.world().shift(x, 1), "x");
    rank.world().shift(x, 1);
  };
  EXPECT_EQ(predict(2, body).time, 11ms + (7ms + 1ms) + 11ms);
}

TEST(Memory, IsCountedInProgramOrder) {
  const auto peak = [](const std::function<void(const Rank&, const Tensor&)>& body) {
    return predict(1, body).peak_memory_bytes;
  };
  EXPECT_EQ(peak([](const Rank&, const Tensor& x) { slice(reshape(x, {1000, 250}), 0, 1, 9); }),
            1'000'000);
  EXPECT_EQ(peak([](const Rank&, const Tensor& x) { add(add(add(x, x), x), x); }), 2'000'000);
  const auto not_moved_in = [](const Rank&, const Tensor& x) {
    Tensor total = x;
    for (int i = 0; i < 100; ++i) total = add(total, x);
  };
  EXPECT_EQ(peak(not_moved_in), 3'000'000);
}

TEST(Estimate, ZigzagBalancesACausalRing) {
  const auto time = [](const char* layout) {
    return estimate("ring-attention-backward", 8,
                    {{"seq", 1 << 19}, {"heads", 1}, {"causal", 1}, {"layout", layout}})
        .time;
  };
  // The last rank has 7.5 blocks' work, where zigzag gives each rank 4.
  EXPECT_NEAR(time("contiguous") / (1.0 * time("zigzag")), 7.5 / 4, 0.02);
}

TEST(Estimate, ARingsMemoryDoesNotGrowWithItsLength) {
  EXPECT_EQ(estimate("ring-attention-backward", 4, {}).peak_memory_bytes,
            estimate("ring-attention-backward", 64, {}).peak_memory_bytes);
}

TEST(Estimate, AGatherHidesBehindTheLocalProduct) {
  // A shard of 1 MB arrives in 11 ms. Each rank's own product takes 25 ms, so it never waits.
  const Prediction prediction =
      estimate("all-gather-linear", 2, {{"seq", 1000}, {"hidden", 500}, {"features", 500}});
  EXPECT_EQ(prediction.time, prediction.compute_time);
  EXPECT_EQ(prediction.nvlink_traffic_bytes, 2e6);
}

TEST(Estimate, SkewCostsTimeAndMemory) {
  const Prediction even = estimate("moe", 8, {{"tokens", 4096}});
  const Prediction skewed = estimate("moe", 8, {{"tokens", 4096}, {"skew", 1.0}});
  EXPECT_GT(skewed.time, 2 * even.time);
  EXPECT_GT(skewed.peak_memory_bytes, 2 * even.peak_memory_bytes);
}

TEST(Estimate, WarnsWhenOffsetsPass2To31) {
  // Expert 0 gets nearly every rank's tokens: over 524,288 rows of 4,096.
  const auto warnings = [](double skew) {
    return estimate("moe", 8,
                    {{"tokens", 80'000}, {"hidden", 4096}, {"num_experts", 8}, {"skew", skew}})
        .warnings;
  };
  EXPECT_THAT(warnings(0), testing::IsEmpty());
  EXPECT_THAT(warnings(5),
              testing::ElementsAre(testing::ContainsRegex("2.31.*all_to_all at moe.cpp.*rank 0")));
}

TEST(Estimate, RoutesAsALogDid) {
  const Algorithm& moe = find_algorithm("moe");
  Workload workload = make_workload(moe, 2, {{"tokens", 10}, {"num_experts", 4}});
  // The first row is kept. The second is scaled up, and its favourite can have only every token.
  route_as_logged(workload, integers({2, 3}, {9, 4, 7, 1, 8, 1}));
  EXPECT_THAT(workload.host_read("expert_counts", 0).integers(),
              testing::ElementsAre(9, 4, 7, 0, 5, 10, 5, 0));
  EXPECT_THAT([&] { route_as_logged(workload, integers({1, 5}, {1, 1, 1, 1, 1})); },
              throws_saying<InputError>("expert 4", "num_experts is 4"));
  EXPECT_THAT([&] { route_as_logged(workload, integers({1, 2}, {0, 9})); },
              throws_saying<InputError>("top_k is 2"));
}

TEST(Estimate, ReportsFaultsAsARunDoes) {
  const auto faulty = [](const Body& body) { return [=] { predict(4, body); }; };
  EXPECT_THAT(
      faulty([](const Rank& rank, const Tensor& x) { rank.world().exchange({{0, x}}, {}); }),
      throws_saying<Fault>("waiting in exchange"));
  EXPECT_THAT(faulty([](const Rank& rank, const Tensor& x) {
                rank.world().shift(rank.index() == 2 ? reshape(x, {250, 1000}) : x, 1);
              }),
              throws_saying<Fault>("float32[250, 1000]"));
  EXPECT_THAT(faulty([](const Rank& rank, const Tensor& x) {
                rank.world().broadcast(x, rank.index() / 3);
              }),
              throws_saying<Fault>("from root 1"));
  EXPECT_THAT(faulty([](const Rank& rank, const Tensor& x) {
                rank.world().all_to_all(x, {125, 125, 125, 125},
                                        {rank.index() == 3 ? 1 : 125, 125, 125, 125});
              }),
              throws_saying<Fault>("expects 1 rows"));
}

TEST(Estimate, AllocatesNoValues) {
  // Each of these tensors would take 2 TiB.
  const auto body = [](const Rank& rank, const Tensor&) {
    rank.world().shift(rank.zeros({DType::float32, {1LL << 39}}), 1);
  };
  EXPECT_EQ(predict(2, body).peak_memory_bytes, (1LL << 42) + 1'000'000);
}

TEST(Estimate, EqualsThePredictionOfARunUnderAnySchedule) {
  const Algorithm& ring = find_algorithm("ring-attention-backward");
  const Workload workload = make_workload(ring, 6, {{"dp", 2}, {"causal", 1}, {"seq", 24}});
  const Prediction wanted = simulate::estimate(ring, workload, toy_cluster());
  const Problem problem = generate(workload, 0, simulate::Backend());
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    const Results results =
        simulate::Backend({.schedule_seed = seed, .cluster = toy_cluster()}).run(ring, problem);
    EXPECT_EQ(results.prediction, wanted) << "seed " << seed;
  }
}

TEST(Estimate, SwapsAShortAxisWithAVeryLongOne) {
  const auto swaps = [](const Rank& rank, const Tensor&) {
    const Tensor x = rank.work({.outputs = {{DType::bfloat16, {2, 1 << 21, 2048}}}}).front();
    EXPECT_EQ(swap_leading_axes(swap_leading_axes(x)).shape(), x.shape());
  };
  EXPECT_EQ(predict(1, swaps).peak_memory_bytes >> 34, 3);
}

TEST(Estimate, RefusesWhatItCannotPrice) {
  const Algorithm reader = algorithm_of([](const Rank& rank, const Tensors&) {
    read(rank.zeros({}), "counts");
    return Tensors{};
  });
  EXPECT_THAT([&] { simulate::estimate(reader, {}, toy_cluster()); },
              throws_saying<Fault>("host_read must supply 'counts'"));
  EXPECT_THAT([&] { simulate::estimate(reader, {}, {}); },
              throws_saying<InputError>("nvlink_bandwidth is 0", "more than 0"));
  EXPECT_THAT([] { predict(1, [](const Rank& rank, const Tensor&) { busy(rank, 1e13); }); },
              throws_saying<InputError>("100 days"));
}

}  // namespace
}  // namespace twinrank::test
