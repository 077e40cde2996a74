// What windows, packed documents and the values' width do to attention's predicted time and
// traffic.

#include <algorithm>

#include "toy_cluster.h"

namespace twinrank::test {
namespace {

constexpr int kRingRanks = 8;
constexpr std::int64_t kShardTokens = 1 << 16;

/// Causal attention with one float32 head of 32, and `settings`.
Parameters causal_ring_with(const Parameters& settings) {
  Parameters all{{"seq", kRingRanks * kShardTokens}, {"heads", 1}, {"causal", 1}};
  for (const auto& [name, value] : settings.values()) all.set(name, value);
  return all;
}

/// How many shards of keys and values each rank sends in the forward pass.
double blocks_sent(const Parameters& settings) {
  constexpr double kBlockBytes = 2.0 * kShardTokens * 32 * sizeof(float);
  const Prediction prediction =
      estimate("ring-attention-forward", kRingRanks, causal_ring_with(settings));
  return (prediction.nvlink_traffic_bytes + prediction.network_traffic_bytes) / kBlockBytes /
         kRingRanks;
}

std::vector<double> kernel_ms(const char* name, const Parameters& settings) {
  const Algorithm& algorithm = find_algorithm(name);
  const Trace trace =
      record_trace(algorithm, make_workload(algorithm, kRingRanks, causal_ring_with(settings)));
  std::vector<double> times;
  for (const Picoseconds time : simulate::kernel_time_by_rank(trace, toy_cluster())) {
    times.push_back(in_milliseconds(time));
  }
  return times;
}

TEST(AttentionCost, ARingPassesOnlyTheBlocksThatAWindowReaches) {
  EXPECT_EQ(blocks_sent({}), 7);
  EXPECT_EQ(blocks_sent({{"sliding_window", 1}}), 0);
  // A shard's first query looks back one token less than the window.
  EXPECT_EQ(blocks_sent({{"sliding_window", kShardTokens + 1}}), 1);
  EXPECT_EQ(blocks_sent({{"sliding_window", kShardTokens + 2}}), 2);
  // Both of these need a block from the neighbour on each side.
  EXPECT_EQ(blocks_sent({{"sliding_window", 100}, {"causal", 0}}), 2);
  EXPECT_EQ(blocks_sent({{"sliding_window", 100}, {"layout", "zigzag"}}), 2);
}

TEST(AttentionCost, ARingPassesOnlyTheBlocksThatADocumentSpans) {
  EXPECT_EQ(blocks_sent({{"document_lengths", std::vector(8, kShardTokens)}}), 0);
  EXPECT_EQ(blocks_sent({{"document_lengths", std::vector(2, 4 * kShardTokens)}}), 3);
}

TEST(AttentionCost, FollowsTheNumberOfVisiblePairs) {
  const auto ms = [](Parameters settings) {
    settings.set("heads", kRingRanks);
    return kernel_ms("ulysses-attention", settings).front();
  };
  // The causal triangle has S^2 / 2 pairs. A window of S / 8 cuts off a triangle of side 7 S / 8.
  EXPECT_NEAR(ms({{"sliding_window", kShardTokens}}) / ms({}), 1 - (49.0 / 64), 0.003);
  EXPECT_NEAR(ms({{"document_lengths", std::vector(8, kShardTokens)}}) / ms({}), 1.0 / 8, 0.003);
  // A pair costs 2 x (head_dim + value_dim) FLOPs.
  EXPECT_NEAR(ms({{"value_dim", 16}}) / ms({}), (32.0 + 16) / (32 + 32), 0.003);
}

TEST(AttentionCost, ALongDocumentUnbalancesTheRanks) {
  // The first document covers four ranks, which attend to 0.5, 1.5, 2.5 and 3.5 blocks. Each of the
  // other ranks has one document, which is half a block.
  const std::vector lengths{4 * kShardTokens, kShardTokens, kShardTokens, kShardTokens,
                            kShardTokens};
  std::vector<double> blocks = kernel_ms("ring-attention-forward", {{"document_lengths", lengths}});
  const double block_ms = 2 * blocks.front();
  for (double& time : blocks) time /= block_ms;
  EXPECT_THAT(blocks, testing::Pointwise(testing::DoubleNear(0.03),
                                         {0.5, 1.5, 2.5, 3.5, 0.5, 0.5, 0.5, 0.5}));
}

TEST(AttentionCost, RandomDocumentsFollowTheirSeedAndDifferBetweenReplicas) {
  const auto ms = [](int seed) {
    return kernel_ms("ring-attention-forward",
                     {{"dp", 2}, {"mean_document_length", kShardTokens}, {"document_seed", seed}});
  };
  const std::vector<double> times = ms(1);
  EXPECT_EQ(times, ms(1));
  EXPECT_NE(times, ms(2));
  EXPECT_FALSE(std::equal(times.begin(), times.begin() + 4, times.begin() + 4));
}

}  // namespace
}  // namespace twinrank::test
