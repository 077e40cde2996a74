// The predicted traffic, overlap and memory of the MoE's dispatchers, against pencil and paper and
// against the counts of real runs. A DGX H100 has 8 GPUs in a node.

#include <numeric>

#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {
namespace {

/// DeepSeek-V3's layer on 64 ranks, with `more` settings.
Workload deepseek_workload(const Parameters& more, int world_size = 64) {
  Parameters settings{{"num_experts", 256},       {"top_k", 8},           {"tokens", 4096},
                      {"hidden", 7168},           {"intermediate", 2048}, {"dtype", "bfloat16"},
                      {"scoring_func", "sigmoid"}};
  for (const auto& [name, value] : more.values()) settings.set(name, value);
  return make_workload(find_algorithm("moe"), world_size, settings);
}

Prediction predict_moe(const Workload& workload, const char* cluster = "dgx-h100") {
  return simulate::estimate(find_algorithm("moe"), workload, data::load_cluster(cluster));
}

auto within_share(double share, double wanted) {
  return testing::DoubleNear(wanted, share * wanted);
}

TEST(DeepEpCost, CrossesTheNetworkOnceForEachNodeThatWantsAToken) {
  // A row of 7,168 bfloat16 goes out and comes back, and 7 of the 8 nodes are remote.
  constexpr double kBytesForEachCopy = 64 * 4096 * 2 * 14'336.0 * 7 / 8;
  const auto copies = [&](const Parameters& settings) {
    return predict_moe(deepseek_workload(settings)).network_traffic_bytes / kBytesForEachCopy;
  };
  // The counts and choices that travel too add less than 0.5%.
  EXPECT_THAT(copies({}), within_share(0.005, 8));
  EXPECT_THAT(copies({{"n_group", 8}, {"topk_group", 4}}), within_share(0.005, 8));
  // A token misses a node's 32 experts with the chance C(224, 8) / C(256, 8) = 0.3382.
  EXPECT_THAT(copies({{"dispatcher", "deepep"}}), within_share(0.005, 8 * (1 - 0.3382)));
  // With a limit of one node, a token wants exactly one. With four, it nearly always wants all.
  EXPECT_THAT(copies({{"dispatcher", "deepep"}, {"n_group", 8}, {"topk_group", 1}}),
              within_share(0.005, 1));
  EXPECT_THAT(copies({{"dispatcher", "deepep"}, {"n_group", 8}, {"topk_group", 4}}),
              within_share(0.015, 3.97));
  // The backward pass moves as many rows again.
  EXPECT_THAT(copies({{"dispatcher", "deepep"}, {"backward", 1}}),
              within_share(0.005, 16 * (1 - 0.3382)));
}

TEST(MoeCost, DispatchesInFloat8AndCombinesInSixteenBits) {
  // A row goes out as 7,168 bytes and 56 float32 scales, and comes back as 7,168 bfloat16.
  constexpr double kShareOfBytes = (7168 + (56 * 4) + 14'336.0) / (2 * 14'336.0);
  for (const char* dispatcher : {"alltoall", "deepep"}) {
    const auto predict_with = [&](int fp8) {
      return predict_moe(
          deepseek_workload({{"dispatcher", dispatcher}, {"backward", 1}, {"fp8", fp8}}));
    };
    EXPECT_THAT(predict_with(1).network_traffic_bytes / predict_with(0).network_traffic_bytes,
                within_share(0.005, kShareOfBytes));
    EXPECT_LT(predict_with(1).time, predict_with(0).time);
  }
}

TEST(DeepEpCost, CrossesNvlinkOnceForEachRankThatWantsAToken) {
  // A token misses a rank's 4 experts with the chance C(252, 8) / C(256, 8) = 0.8801. One rank in
  // each node is the forwarder itself.
  EXPECT_THAT(predict_moe(deepseek_workload({{"dispatcher", "deepep"}})).nvlink_traffic_bytes,
              within_share(0.005, 64 * 4096 * 2 * 14'336.0 * 56 * (1 - 0.8801)));
}

TEST(DeepEpCost, ExpectsTheTrafficOfARealRun) {
  const Algorithm& moe = find_algorithm("moe");
  const Cluster cluster = data::load_cluster("dgx-h100");
  const simulate::Backend backend;
  for (const auto& [topk_group, skew] : {std::pair{4, 0.0}, {2, 0.0}, {4, 0.5}, {2, 0.5}}) {
    const Workload workload = deepseek_workload({{"dispatcher", "deepep"},
                                                 {"num_experts", 64},
                                                 {"top_k", 6},
                                                 {"n_group", 4},
                                                 {"topk_group", topk_group},
                                                 {"skew", skew},
                                                 {"tokens", 128},
                                                 {"hidden", 128},
                                                 {"intermediate", 1}},
                                                /*world_size=*/32);
    const Prediction expected = predict_moe(workload);
    const Prediction real = simulate::estimate_trace(
        backend.record_trace(moe, generate(workload, /*seed=*/0, backend)), cluster);
    // Generated tokens follow a skew only roughly.
    const double share = skew == 0 ? 0.02 : 0.05;
    EXPECT_THAT(expected.network_traffic_bytes, within_share(share, real.network_traffic_bytes))
        << topk_group << ", " << skew;
    EXPECT_THAT(expected.nvlink_traffic_bytes, within_share(share, real.nvlink_traffic_bytes))
        << topk_group << ", " << skew;
  }
}

TEST(DeepEpCost, NeverSendsATokenToMoreNodesThanTheLimitAllows) {
  for (const double skew : {0.3, 1.0}) {
    const std::vector<std::int64_t> table =
        deepseek_workload(
            {{"dispatcher", "deepep"}, {"n_group", 8}, {"topk_group", 4}, {"skew", skew}})
            .host_read("dispatch_counts", 0)
            .integers();
    const std::span nodes = std::span(table).subspan(256 + 64, 8);
    // Each of the 8 counts is rounded.
    EXPECT_LE(std::reduce(nodes.begin(), nodes.end()), (4 * 4096) + 4) << skew;
    EXPECT_GT(nodes.front(), nodes.back()) << skew;
  }
}

TEST(DeepEpCost, FollowsARoutingLog) {
  Workload workload = make_workload(
      find_algorithm("moe"), /*world_size=*/4,
      {{"dispatcher", "deepep"}, {"ranks_per_node", 2}, {"tokens", 12}, {"num_experts", 8}});
  // Even ranks' tokens all choose experts 0 and 1, of rank 0. Odd ranks' tokens choose 2 of the 4
  // experts of the second node, and 1 in 6 of those pairs misses a given rank.
  route_as_logged(workload, integers({2, 8}, {5, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1}));
  const std::vector<std::int64_t> table = workload.host_read("dispatch_counts", 0).integers();
  EXPECT_THAT(
      std::span(table).first(14),
      testing::ElementsAre(12, 12, 0, 0, 0, 0, 0, 0, /*ranks*/ 12, 0, 0, 0, /*nodes*/ 12, 0));
  EXPECT_THAT(
      std::span(table).subspan(14, 14),
      testing::ElementsAre(0, 0, 0, 0, 6, 6, 6, 6, /*ranks*/ 0, 0, 10, 10, /*nodes*/ 0, 12));
}

TEST(DeepEpCost, SaysWhenItsNodesAreNotTheClusters) {
  const auto warnings = [](const Parameters& settings, const char* cluster) {
    return predict_moe(deepseek_workload(settings, /*world_size=*/16), cluster).warnings;
  };
  EXPECT_THAT(warnings({{"dispatcher", "deepep"}}, "dgx-h100"), testing::IsEmpty());
  EXPECT_THAT(warnings({{"dispatcher", "deepep"}, {"dp", 4}}, "dgx-h100"), testing::IsEmpty());
  EXPECT_THAT(warnings({{"dispatcher", "deepep"}, {"ranks_per_node", 4}}, "dgx-h100"),
              testing::ElementsAre(testing::HasSubstr("set ranks_per_node=8")));
  EXPECT_THAT(warnings({{"dispatcher", "deepep"}}, "gb200-nvl72"),
              testing::ElementsAre(testing::HasSubstr("set ranks_per_node=16")));
  EXPECT_THAT(warnings({}, "gb200-nvl72"), testing::IsEmpty());
}

TEST(DeepEpCost, IsTheSameWhetherOrNotReplicasShareTheirPrograms) {
  const Workload workload =
      deepseek_workload({{"dispatcher", "deepep"}, {"dp", 2}, {"skew", 0.5}, {"backward", 1}}, 32);
  const Prediction shared = predict_moe(workload);
  const Prediction separate =
      simulate::estimate(find_algorithm("moe"), workload, data::load_cluster("dgx-h100"),
                         {.folding = simulate::Folding::none});
  EXPECT_EQ(shared.solver.programs, 16);
  EXPECT_EQ(shared.time, separate.time);
  EXPECT_EQ(shared.network_traffic_bytes, separate.network_traffic_bytes);
}

TEST(SharedExpert, RunsWhileTheTokensTravel) {
  for (const char* dispatcher : {"alltoall", "deepep"}) {
    Parameters settings{{"dispatcher", dispatcher}, {"backward", 1}};
    const Prediction without = predict_moe(deepseek_workload(settings, /*world_size=*/32));
    settings.set("shared_intermediate", 2048);
    const Prediction with = predict_moe(deepseek_workload(settings, /*world_size=*/32));
    // What stays exposed is the two additions, and the GEMMs' slowdown beside NCCL's kernels.
    EXPECT_LT(with.time - without.time, (with.compute_time - without.compute_time) / 4)
        << dispatcher;
  }
}

}  // namespace
}  // namespace twinrank::test
