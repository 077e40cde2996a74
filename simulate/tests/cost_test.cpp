// The cost model against pencil and paper.

#include "operations/harness.h"
#include "twinrank/core/attention.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {
namespace {

using namespace std::chrono_literals;

/// Round numbers: 1 MB takes 1 ms in memory, 10 ms on NVLink and 100 ms on the network.
Cluster toy_cluster() {
  return {.name = "toy",
          .gpu = {.tensor_flops_per_second = 1e11,
                  .float32_flops_per_second = 1e10,
                  .memory_bytes_per_second = 1e9,
                  .host_read_latency = 7ms,
                  .host_bytes_per_second = 1e9},
          .gpus_per_nvlink_domain = 2,
          .nvlink = {1ms, 1e8},
          .network = {5ms, 1e7}};
}

const TensorType kMegabyte{DType::float32, {500, 500}};

/// Each rank starts with "x", of one megabyte.
Prediction predict(int world_size, const std::function<void(const Rank&, const Tensor& x)>& body) {
  const Workload workload{
      .world_size = world_size,
      .input_types = [](int) { return TensorTypes{{"x", kMegabyte}}; },
      .host_read = [](std::string_view, int) { return random_array("x", kMegabyte); }};
  const Description description = [&](const Rank& rank, const Tensors& in) {
    body(rank, in.at("x"));
    return Tensors{};
  };
  return simulate::estimate(algorithm_of(description), workload, toy_cluster());
}

void busy(const Rank& rank, double milliseconds, std::vector<Tensor> inputs = {}) {
  rank.work({.flops = milliseconds * 1e8, .inputs = std::move(inputs)});
}

TEST(Roofline, TakesTheSlowerOfArithmeticAndMemory) {
  // 2 x 500^3 flops take 25 ms in float32, beside 3 ms for its 3 MB.
  EXPECT_EQ(predict(1, [](const Rank&, const Tensor& x) { matmul(x, x); }).time, 25ms);
  EXPECT_EQ(predict(1, [](const Rank&, const Tensor& x) { add(x, x); }).time, 3ms);
  // 1.5 ms to convert, and then a tenth of the time on tensor cores.
  const auto in_halves = [](const Rank&, const Tensor& x) {
    const Tensor half = convert(x, DType::bfloat16);
    matmul(half, half);
  };
  EXPECT_EQ(predict(1, in_halves).time, 4ms);
}

TEST(Roofline, CountsOnlyUnmaskedPairs) {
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
  EXPECT_EQ(with({.causal = true}), 12'502'500 * 20ns);
  EXPECT_EQ(with({.first_query = 2500, .key_limit = 1000}), 2'500'000 * 20ns);
}

TEST(Network, HasATierInsideAndATierBetweenNodes) {
  const auto shift = [](const Rank& rank, const Tensor& x) { rank.world().shift(x, 1); };
  EXPECT_EQ(predict(2, shift).time, 11ms);
  const Prediction two_nodes = predict(4, shift);
  EXPECT_EQ(two_nodes.time, 105ms);
  EXPECT_EQ(two_nodes.nvlink_traffic_bytes, 2e6);
  EXPECT_EQ(two_nodes.network_traffic_bytes, 2e6);
  // Two messages share the link.
  EXPECT_EQ(
      predict(2, [](const Rank& rank, const Tensor& x) { rank.world().shift_all({x, x}, 1); }).time,
      21ms);
}

TEST(Network, PricesCollectivesAsRings) {
  // Each pass sends half a megabyte.
  EXPECT_EQ(predict(2, [](const Rank& rank, const Tensor& x) { rank.world().all_reduce(x); }).time,
            2 * (1ms + 5ms));
  // 3 MB leave each node through two links, after a hop on each tier.
  EXPECT_EQ(predict(4, [](const Rank& rank, const Tensor& x) { rank.world().all_gather(x); }).time,
            6ms + 150ms);
  const Prediction broadcast =
      predict(2, [](const Rank& rank, const Tensor& x) { rank.world().broadcast(x, 0); });
  EXPECT_EQ(broadcast.time, 11ms);
  EXPECT_EQ(broadcast.nvlink_traffic_bytes, 1e6);
}

TEST(Network, AnUnevenAllToAllWaitsForTheBusiestReceiver) {
  // All send to rank 0, whose network link carries the megabytes of ranks 2 and 3.
  const auto body = [](const Rank& rank, const Tensor& x) {
    rank.world().all_to_all(x, {500, 0, 0, 0},
                            std::vector<std::int64_t>(4, rank.index() == 0 ? 500 : 0));
  };
  EXPECT_EQ(predict(4, body).time, 205ms);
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
  EXPECT_EQ(predict(2, straggler_then_shift).time, 30ms + 11ms);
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

Prediction estimate(const char* name, int world_size, const Parameters& settings) {
  const Algorithm& algorithm = find_algorithm(name);
  return simulate::estimate(algorithm, make_workload(algorithm, world_size, settings),
                            toy_cluster());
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

TEST(Estimate, RefusesWhatItCannotPrice) {
  const Algorithm reader = algorithm_of([](const Rank& rank, const Tensors&) {
    read(rank.zeros({}), "counts");
    return Tensors{};
  });
  EXPECT_THAT([&] { simulate::estimate(reader, {}, toy_cluster()); },
              throws_saying<Fault>("host_read must supply 'counts'"));
  EXPECT_THAT([&] { simulate::estimate(reader, {}, {}); },
              throws_saying<InputError>("make it positive"));
  EXPECT_THAT([] { predict(1, [](const Rank& rank, const Tensor&) { busy(rank, 1e13); }); },
              throws_saying<InputError>("100 days"));
}

}  // namespace
}  // namespace twinrank::test
