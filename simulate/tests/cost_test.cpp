// Tests the predicted times of kernels and streams, and the predicted memory, against values worked
// out by hand. Each rank's `x` is float32[500, 500], which is 1 MB. On the toy cluster, 1 MB takes
// 1 ms in GPU memory, and float32 runs at 10 GFLOP/s. A `shift` sends a tensor to a later rank of a
// ring. Within a node, shifting `x` takes 11 ms: 1 ms of latency, and 10 ms over NVLink.

#include <cmath>

#include "toy_cluster.h"
#include "twinrank/core/attention.h"

namespace twinrank::test {
namespace {

using namespace std::chrono_literals;

TEST(Kernels, ThatOnlyMoveDataTakeTheirBytesOrALaunch) {
  // The addition reads 2 MB and writes 1 MB.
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
  // Tiles round M, N and K from 500 up to 512, and the GPU does 1e7 FLOPs in a millisecond.
  EXPECT_THAT(predict(1, square, cluster).time, about_ms(2 * std::pow(512, 3) / 1e7));
  // Now an SM loads only 1e4 bytes in a millisecond, and split-K is too slow to use. The fastest
  // choice is 8 tiles of 256 x 128, which run at once, as one wave on the 9 SMs. For each of the
  // 512 indices along K, a tile loads 256 + 128 elements of 4 bytes.
  cluster.gpu.multiprocessors = 9;
  cluster.gemm = {.tile_bytes_per_second = 1e7, .wave_loss = 1, .split_seconds = 1};
  EXPECT_THAT(predict(1, square, cluster).time, about_ms(512 * (256 + 128) * 4 / 1e4));
}

TEST(Kernels, AttendOnlyToUnmaskedPairsAndTheDiagonal) {
  const auto time_with = [](AttentionMask mask) {
    return predict(1,
                   [=](const Rank&, const Tensor& x) {
                     const Tensor q = reshape(x, {1, 5000, 1, 50});
                     attend(q, q, q, {.scale = 1, .mask = mask});
                   })
        .time;
  };
  // One head of 5,000 tokens, with a head_dim of 50. A pair of a query and a key takes 4 x 50
  // FLOPs, which is 20 ns.
  EXPECT_EQ(time_with({}), 25'000'000 * 20ns);
  // The triangle has 5,000 x 5,001 / 2 pairs. Tiles on the diagonal are 128 keys wide and also
  // compute their masked half, which is 64 more pairs for each query.
  EXPECT_EQ(time_with({.causal = true}), (12'502'500 + (5000 * 64)) * 20ns);
  EXPECT_EQ(time_with({.first_query = 2500, .key_limit = 1000}), 2'500'000 * 20ns);
}

TEST(Streams, OverlapCommunicationWithLaterComputeOnly) {
  const auto shift_then_compute = [](const Rank& rank, const Tensor& x) {
    const Tensor next = rank.world().shift(x, 1);
    busy(rank, 4);
    busy(rank, 2, {next});
  };
  // The 4 ms kernel hides behind the shift, but the 2 ms kernel needs the shift's result.
  const Prediction overlapped = predict(2, shift_then_compute);
  EXPECT_EQ(overlapped.time, 11ms + 2ms);
  EXPECT_EQ(overlapped.compute_time, 6ms);

  const auto straggler_then_shift = [](const Rank& rank, const Tensor& x) {
    busy(rank, rank.index() == 1 ? 30 : 0);
    rank.world().shift(x, 1);
  };
  // Rank 1 starts its side of the shift only after its kernel, and rank 0 waits for it.
  const Prediction late = predict(2, straggler_then_shift);
  EXPECT_EQ(late.time, 30ms + 11ms);
  EXPECT_EQ(late.slowest_rank, 0);
  EXPECT_EQ(late.idle_time, 30ms);
  EXPECT_EQ(late.exposed_communication_time, 11ms);
  // The critical path crosses from the straggler's kernel to the other rank's shift.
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
  // The kernel loses 20% of the 11 ms during which the shift runs.
  EXPECT_THAT(predict(2, body, cluster).time, about_ms(50 + (0.2 * 11)));
}

TEST(Stragglers, ComeFromSlowGpusAndSeededJitter) {
  const Body work = [](const Rank& rank, const Tensor&) { busy(rank, 10); };
  Cluster cluster = toy_cluster();
  cluster.slow_parts = {{.kind = SlowPart::Kind::gpu, .rank = 5, .speed = 0.5}};
  EXPECT_EQ(predict(8, work, cluster).time, 20ms);
  EXPECT_EQ(predict(8, work, cluster).slowest_rank, 5);
  EXPECT_THAT(predict(4, work, cluster).warnings,
              testing::ElementsAre(testing::HasSubstr("rank 5")));
  cluster = toy_cluster();
  cluster.jitter = 0.1;
  const Prediction jittered = predict(1000, work, cluster);
  // The standard deviation is 1 ms, and the slowest of 1,000 ranks is about three of those late.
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
  // A `read` copies a tensor to the host, as `.cpu()` does: 7 ms to synchronise, and 1 ms to copy.
  EXPECT_EQ(predict(2, body).time, 11ms + (7ms + 1ms) + 11ms);
}

TEST(Memory, IsCountedInProgramOrder) {
  const auto peak = [](const Body& body) { return predict(1, body).peak_memory_bytes; };
  // A reshape and a slice of leading rows are views of x.
  EXPECT_EQ(peak([](const Rank&, const Tensor& x) { slice(reshape(x, {1000, 250}), 0, 1, 9); }),
            1'000'000);
  // Each addition overwrites the temporary that the previous one made.
  EXPECT_EQ(peak([](const Rank&, const Tensor& x) { add(add(add(x, x), x), x); }), 2'000'000);
  // `total` still refers to the old sum during each addition, so x and two sums are held at once.
  const auto keeps_old_sum = [](const Rank&, const Tensor& x) {
    Tensor total = x;
    for (int i = 0; i < 100; ++i) total = add(total, x);
  };
  EXPECT_EQ(peak(keeps_old_sum), 3'000'000);
}

TEST(Estimate, ZigzagBalancesACausalRing) {
  const auto time = [](const char* layout) {
    return estimate("ring-attention-backward", 8,
                    {{"seq", 1 << 19}, {"heads", 1}, {"causal", 1}, {"layout", layout}})
        .time;
  };
  // With contiguous shards, the last of the 8 ranks attends to 7 whole blocks of keys and to half
  // of its own. Zigzag gives every rank the mean, which is 4 blocks.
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
  // With a skew of 5, expert 0 gets nearly every rank's tokens. That is more than 524,288 rows of
  // 4,096 elements, or 2^31 elements.
  const auto warnings = [](double skew) {
    return estimate("moe", 8,
                    {{"tokens", 80'000}, {"hidden", 4096}, {"num_experts", 8}, {"skew", skew}})
        .warnings;
  };
  EXPECT_THAT(warnings(0), testing::IsEmpty());
  EXPECT_THAT(warnings(5), testing::ElementsAre(
                               testing::ContainsRegex("2.31.*all_to_all at alltoall.cpp.*rank 0")));
}

TEST(Estimate, RoutesAsALogDid) {
  const Algorithm& moe = find_algorithm("moe");
  Workload workload = make_workload(moe, 2, {{"tokens", 10}, {"num_experts", 4}});
  // The log has a row for each rank, with the tokens that the rank sent to each expert. With 10
  // tokens and a top_k of 2, a row must sum to 20, as the first does already. The second is scaled
  // up, but no expert can get more than all 10 tokens, so the other two share the rest.
  route_as_logged(workload, integers({2, 3}, {9, 4, 7, 1, 8, 1}));
  EXPECT_THAT(workload.host_read("expert_counts", 0).integers(),
              testing::ElementsAre(9, 4, 7, 0, 5, 10, 5, 0));
  EXPECT_THAT([&] { route_as_logged(workload, integers({1, 5}, {1, 1, 1, 1, 1})); },
              throws_saying<InputError>("expert 4", "num_experts is 4"));
  EXPECT_THAT([&] { route_as_logged(workload, integers({1, 2}, {0, 9})); },
              throws_saying<InputError>("top_k is 2"));
}

TEST(Estimate, ReportsFaultsAsARunDoes) {
  // In turn: a send that nobody receives, a shift whose shapes differ, a broadcast whose roots
  // differ, and an all-to-all whose splits differ.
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
  // The zeros and the received tensor would take 2 TiB each, and x takes 1 MB.
  const auto body = [](const Rank& rank, const Tensor&) {
    rank.world().shift(rank.zeros({DType::float32, {1LL << 39}}), 1);
  };
  EXPECT_EQ(predict(2, body).peak_memory_bytes, (1LL << 42) + 1'000'000);
}

TEST(Estimate, EqualsThePredictionOfARunUnderAnySchedule) {
  const Algorithm& ring = find_algorithm("ring-attention-backward");
  const Workload workload = make_workload(ring, 6, {{"dp", 2}, {"causal", 1}, {"seq", 24}});
  const Prediction wanted = simulate::estimate(ring, workload, toy_cluster());
  const Problem problem = generate(workload, /*seed=*/0, simulate::Backend());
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
  // The tensor and its two swapped copies take 2^34 bytes each.
  EXPECT_EQ(predict(1, swaps).peak_memory_bytes >> 34, 3);
}

TEST(Estimate, RefusesWhatItCannotPrice) {
  const Algorithm reader = algorithm_of([](const Rank& rank, const Tensors&) {
    read(rank.zeros({}), "counts");
    return Tensors{};
  });
  EXPECT_THAT([&] { simulate::estimate(reader, Workload{}, toy_cluster()); },
              throws_saying<Fault>("host_read must supply 'counts'"));
  EXPECT_THAT([&] { simulate::estimate(reader, Workload{}, Cluster{}); },
              throws_saying<InputError>("nic_bandwidth is 0", "more than 0"));
  EXPECT_THAT([] { predict(1, [](const Rank& rank, const Tensor&) { busy(rank, 1e13); }); },
              throws_saying<InputError>("100 days"));
}

}  // namespace
}  // namespace twinrank::test
