// Tests the fit of a cluster's constants to timings: on timings that the cost model made from known
// constants, and on published timings of ring attention.

#include "twinrank/simulate/calibration.h"

#include "toy_cluster.h"
#include "twinrank/data/clusters.h"

namespace twinrank::test {
namespace {

/// Noise-free all-reduce timings from 1 KiB to 4 GiB, as the cost model gives them for `cluster`.
std::vector<Timing> all_reduce_timings(const Cluster& cluster,
                                       std::initializer_list<int> rank_counts) {
  std::vector<Timing> timings;
  for (const int ranks : rank_counts) {
    for (std::int64_t size_bytes = 1024; size_bytes < std::int64_t{1} << 34; size_bytes *= 4) {
      const CollectiveRun run{
          .collective = Collective::all_reduce, .ranks = ranks, .size_bytes = size_bytes};
      timings.push_back({run, simulate::predict(run, cluster).seconds});
    }
  }
  return timings;
}

TEST(Calibration, FindsASlowerFabricDespiteOutliersAndPredictsMoreNodes) {
  const Cluster& preset = data::find_cluster("dgx-a100");
  // The timings come from a network with a third of the preset's bandwidth and twice its LL
  // latency.
  Cluster truth = preset;
  truth.network.efficiency /= 3;
  truth.network.hop.ll *= 2;
  std::vector<Timing> timings = all_reduce_timings(truth, {8, 16, 32});
  // Two outliers, which the fit must ignore.
  timings[12].seconds *= 20;
  timings[30].seconds *= 3;
  const Cluster fitted =
      simulate::calibrate(std::vector<simulate::Measured>{{preset, timings}}).front();
  for (const Timing& unseen : all_reduce_timings(truth, {128})) {
    EXPECT_NEAR(simulate::predict(unseen.run, fitted).seconds / unseen.seconds, 1, 0.08);
  }
  // No GEMM was timed, and the largest all-reduce had 32 ranks, on 4 nodes.
  EXPECT_EQ(fitted.gemm.efficiency, preset.gemm.efficiency);
  EXPECT_EQ(fitted.measured_on_network.at("all-reduce").most_nodes, 4);
  EXPECT_THAT(
      simulate::predict(
          CollectiveRun{.collective = Collective::all_reduce, .ranks = 128, .size_bytes = 8},
          fitted)
          .extrapolations,
      testing::ElementsAre("all-reduce over the network on 16 nodes: measured on up to 4"));
}

TEST(Calibration, MarksAsFittedOnlyTheConstantsThatTheTimingsDependOn) {
  const Cluster blank = simulate::without_calibration(data::find_cluster("dgx-h100"));
  const Cluster fitted =
      simulate::calibrate(std::vector<simulate::Measured>{
                              {blank, all_reduce_timings(data::find_cluster("dgx-h100"), {8})}})
          .front();
  // Eight ranks fit in one node, so no timing depends on the network.
  EXPECT_EQ(fitted.sources.at("nvlink.hop_time"), Source::fitted);
  EXPECT_EQ(fitted.sources.at("network.hop_time"), Source::assumed);
  EXPECT_EQ(fitted.sources.at("nvlink_bandwidth"), Source::data_sheet);
}

// The timings are from the README of zhuzilin/ring-flash-attention at 8996282, on one node of 8
// A100s. The fit sees only the single-GPU timings, and must predict the 8-GPU ones.
TEST(PublishedRingAttention, IsPredictedWithinTenPercentFromItsSingleGpuTimings) {
  // The README gives iterations per second, for the forward pass and for both passes together.
  constexpr double kForwardSeconds = 1 / 373.4;
  constexpr double kBothPassesSeconds = 1 / 94.7;
  const auto one_gpu = [](bool backward) {
    return AttentionRun{.dtype = DType::bfloat16,
                        .batch = 1,
                        .queries = 8192,
                        .keys = 8192,
                        .heads = 32,
                        .kv_heads = 8,
                        .head_dim = 128,
                        .backward = backward};
  };
  const std::vector<simulate::Measured> single_gpu_timings{
      {data::find_cluster("dgx-a100"),
       {{one_gpu(/*backward=*/false), kForwardSeconds},
        {one_gpu(/*backward=*/true), kBothPassesSeconds - kForwardSeconds}}}};
  const Cluster cluster = simulate::calibrate(single_gpu_timings).front();
  const auto expect_rate = [&](const char* layout, int backward, double iterations_per_second) {
    const Prediction prediction = estimate("ring-attention-forward", 8,
                                           {{"seq", 65'536},
                                            {"heads", 32},
                                            {"kv_heads", 8},
                                            {"head_dim", 128},
                                            {"dtype", "bfloat16"},
                                            {"causal", 1},
                                            {"layout", layout},
                                            {"backward", backward}},
                                           cluster);
    EXPECT_NEAR(in_milliseconds(prediction.time) / 1e3 * iterations_per_second, 1, 0.1)
        << layout << ' ' << backward;
  };
  expect_rate("contiguous", /*backward=*/0, /*iterations_per_second=*/24.0);
  expect_rate("zigzag", /*backward=*/0, /*iterations_per_second=*/38.2);
  expect_rate("contiguous", /*backward=*/1, /*iterations_per_second=*/6.2);
  expect_rate("zigzag", /*backward=*/1, /*iterations_per_second=*/10.6);
}

}  // namespace
}  // namespace twinrank::test
