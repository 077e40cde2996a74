// Tests the prices of scaled and grouped GEMMs, of each library's attention and of DeepEP, against
// times worked out by hand. The toy GPU has one SM, which does 1e8 FLOPs in a millisecond in 16
// bits.

#include "cost/calibration/benchmarked_layers.h"
#include "cost/prices/deepep.h"
#include "cost/prices/kernel_evidence.h"
#include "cost/prices/kernels.h"
#include "toy_cluster.h"
#include "twinrank/data/clusters.h"

namespace twinrank::test {
namespace {

using internal::AttentionLibrary;
using internal::Precision;
using testing::DoubleNear;

/// The toy cluster, with memory so fast that only arithmetic counts.
Cluster toy_with_free_memory() {
  Cluster cluster = toy_cluster();
  cluster.gpu.memory_bytes_per_second = 1e30;
  return cluster;
}

/// The milliseconds of a GEMM of 256 x 256 x 1,024, as a multiple of those in 16 bits.
double relative_time(trace::Gemm gemm, const Cluster& cluster) {
  gemm.problems = {{.m = 256, .n = 256, .k = 1024}};
  return simulate::gemm_seconds(gemm, cluster) / (2.0 * 256 * 256 * 1024 / 1e11);
}

trace::Gemm float8_gemm() {
  return {.a_dtype = DType::float8_e4m3fn, .b_dtype = DType::float8_e5m2};
}

TEST(ScaledGemm, RunsAtItsFormatsOwnRateAndEfficiency) {
  Cluster cluster = toy_with_free_memory();
  cluster.extension->fp4_speedup = 4;
  cluster.extension->fp8_block.efficiency = 0.8;
  cluster.extension->nvfp4.efficiency = 0.75;
  trace::Gemm gemm = float8_gemm();
  EXPECT_THAT(relative_time(gemm, cluster), DoubleNear(0.5, 1e-9));
  gemm.block_scaled = true;
  EXPECT_THAT(relative_time(gemm, cluster), DoubleNear(0.5 / 0.8, 1e-9));
  gemm.nvfp4 = true;
  EXPECT_THAT(relative_time(gemm, cluster), DoubleNear(0.25 / 0.75, 1e-9));
  EXPECT_THAT(relative_time({}, cluster), DoubleNear(1, 1e-9));
}

TEST(ScaledGemm, TakesALeastTimeForEachStepAlongK) {
  Cluster cluster = toy_with_free_memory();
  cluster.extension->fp8.k_seconds = 1e-3;
  trace::Gemm gemm = float8_gemm();
  gemm.problems = {{.m = 1, .n = 1, .k = 1024}};
  EXPECT_THAT(simulate::gemm_seconds(gemm, cluster), DoubleNear(1.024, 1e-9));
}

TEST(ScaledGemm, IsTimedWithTheCastOfItsActivations) {
  Cluster cluster = toy_cluster();
  const internal::ScaledGemmRun run{Precision::fp8, 1000, 64, 1000};
  cluster.extension->fp8.cast_passes = 0;
  const double without_cast = simulate::scaled_linear_seconds(run, cluster);
  cluster.extension->fp8.cast_passes = 2;
  cluster.extension->fp8.cast_seconds = 1e-3;
  // A pass reads 2 MB and writes 1 MB.
  EXPECT_THAT(simulate::scaled_linear_seconds(run, cluster) - without_cast, DoubleNear(7e-3, 1e-9));
}

TEST(GroupedGemm, HasItsOwnEfficiencyAndOverhead) {
  Cluster cluster = toy_with_free_memory();
  cluster.extension->experts.grouped = {.efficiency = 0.5, .tile_overhead = 4};
  cluster.gemm.tile_overhead_terms = 128;
  EXPECT_THAT(relative_time({.grouped = true}, cluster), DoubleNear(1.5 / 0.5, 1e-9));
  EXPECT_THAT(relative_time({}, cluster), DoubleNear(1.125, 1e-9));
}

TEST(Experts, AreTimedOnTheBusiestGpu) {
  internal::ExpertsRun run{.tokens = 2048,
                           .hidden = 256,
                           .intermediate = 512,
                           .top_k = 2,
                           .experts = 16,
                           .etp = 2,
                           .ep = 4};
  // Each of 4 experts has 256 tokens, and three projections of 256 x 256.
  const double balanced = 4 * 3 * 2.0 * 256 * 256 * 256 / 1e11;
  EXPECT_THAT(simulate::ExpertsLayer(run).seconds(toy_with_free_memory()),
              DoubleNear(balanced, 1e-9));
  run.power_law = 1;
  const double skewed = simulate::ExpertsLayer(run).seconds(toy_with_free_memory());
  EXPECT_GT(skewed, 1.5 * balanced);
  EXPECT_LT(skewed, 4 * balanced);
}

TEST(AttentionKernel, IsTheOneThatTheClusterChooses) {
  Cluster cluster = toy_with_free_memory();
  cluster.extension->cudnn = {.efficiency = 0.5, .backward_efficiency = 0.8};
  cluster.extension->fa2 = {.efficiency = 0.25};
  const auto time_with = [&](AttentionLibrary library, int backward) {
    cluster.extension->attention_library = library;
    const trace::Attention kernel{.batch = 1,
                                  .heads = 1,
                                  .kv_heads = 1,
                                  .head_dim = 192,
                                  .value_dim = 128,
                                  .queries = 1000,
                                  .keys = 1000,
                                  .backward = backward == 1};
    return simulate::stream_seconds(kernel, cluster) * 1e3;
  };
  // A million pairs take 2 x (192 + 128) FLOPs each forward, and 2 x (3 x 192 + 2 x 128) backward.
  EXPECT_THAT(time_with(AttentionLibrary::generic, 0), DoubleNear(6.4, 1e-9));
  EXPECT_THAT(time_with(AttentionLibrary::fa2, 0), DoubleNear(6.4 / 0.25, 1e-9));
  EXPECT_THAT(time_with(AttentionLibrary::cudnn, 1), DoubleNear(16.64 / 0.5 / 0.8, 1e-9));
}

TEST(DeepEp, IsLimitedByItsSmsUntilNvlinkIsFull) {
  Cluster cluster = toy_cluster();
  cluster.gpus_per_node = 8;
  cluster.extension->deepep = {.sm_bytes_per_second = 1e7, .combine_seconds = 1e-3};
  // Every token goes to all 8 ranks, which makes 8 MB in FP8, of which 7 MB cross NVLink.
  internal::DeepEpRun run{
      .multiprocessors = 4, .tokens = 1000, .hidden = 1000, .top_k = 8, .experts = 8};
  EXPECT_THAT(simulate::deepep_seconds(run, cluster), DoubleNear(0.2, 1e-9));
  run.multiprocessors = 40;
  EXPECT_THAT(simulate::deepep_seconds(run, cluster), DoubleNear(0.07, 1e-9));
  run.is_combine = true;
  EXPECT_THAT(simulate::deepep_seconds(run, cluster), DoubleNear(0.141, 1e-9));
}

TEST(DeepEp, TakesItsSmsFromComputeInAnEstimate) {
  const auto with_sms = [](int multiprocessors) {
    Cluster cluster = data::find_cluster("dgx-h100");
    cluster.extension->deepep.multiprocessors = multiprocessors;
    return estimate("moe", 8,
                    {{"dispatcher", "deepep"},
                     {"tokens", 4096},
                     {"hidden", 4096},
                     {"intermediate", 512},
                     {"shared_intermediate", 4096},
                     {"dtype", "bfloat16"}},
                    cluster);
  };
  // 4 SMs cannot fill NVLink. 32 and 64 both can, but the shared expert runs on those that are
  // left.
  EXPECT_GT(with_sms(4).exposed_communication_time, 2 * with_sms(32).exposed_communication_time);
  EXPECT_GT(with_sms(64).compute_time, with_sms(32).compute_time);
}

// DeepEP's README gives these rates of its dispatch for H800s with 400 Gb/s NICs, and counts the
// copy for a token's own node too. No constant was fitted to them. It limits a token to 4 nodes,
// which changes the count of copies, but not their rate.
TEST(DeepEp, HasItsPublishedRatesAcrossNodes) {
  for (const auto& [nodes, bytes_per_second] : {std::pair{4, 58e9}, {8, 51e9}}) {
    const internal::DeepEpRun run{.nodes = nodes,
                                  .multiprocessors = 20,
                                  .tokens = 4096,
                                  .hidden = 7168,
                                  .top_k = 8,
                                  .experts = 256};
    double chance_to_miss_a_node = 1;
    for (int i = 0; i < 8; ++i) chance_to_miss_a_node *= (256.0 - (256.0 / nodes) - i) / (256 - i);
    const double bytes = 4096.0 * 7168 * nodes * (1 - chance_to_miss_a_node);
    EXPECT_NEAR(
        bytes / simulate::deepep_seconds(run, data::find_cluster("dgx-h100")) / bytes_per_second, 1,
        0.05);
  }
}

TEST(UnmeasuredKernels, AreNamed) {
  trace::Gemm nvfp4 = float8_gemm();
  nvfp4.nvfp4 = true;
  const std::vector<trace::Kernel> kernels = {float8_gemm(), nvfp4, trace::Gemm{.grouped = true}};
  const auto lines_on = [&](const char* preset) {
    return simulate::unmeasured_kernels(kernels, data::find_cluster(preset));
  };
  EXPECT_THAT(lines_on("dgx-b200"), testing::IsEmpty());
  EXPECT_THAT(lines_on("dgx-h100"), testing::ElementsAre("GEMMs in nvfp4: not measured"));
  EXPECT_THAT(lines_on("dgx-a100"), testing::Contains("grouped GEMMs: not measured"));
}

}  // namespace
}  // namespace twinrank::test
