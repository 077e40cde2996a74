// Tests what grows with a job: the proxy's work, NCCL's channels for each peer, and PAT. Also tests
// how jobs are placed on racks, and GPUs without NVLink. toy_cluster.h gives the round numbers.

#include <cmath>

#include "cost/network/rack_placement.h"
#include "cost/prices/nccl_sends.h"
#include "toy_cluster.h"
#include "twinrank/core/internal/cluster_extension.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/models.h"
#include "twinrank/simulate/calibration.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::test {
namespace {

using testing::HasSubstr;

/// The milliseconds of a collective that moves no bytes.
double latency_ms(Collective collective, int ranks, const Cluster& cluster) {
  return 1e3 * simulate::predict(CollectiveRun{.collective = collective, .ranks = ranks}, cluster)
                   .seconds;
}

TEST(Proxy, TakesATimeForEachPeerOnTheNetwork) {
  Cluster cluster = toy_cluster();
  cluster.extension->network.proxy_peer_seconds = 2e-3;
  // Of 15 peers, 14 are on other nodes. The first message's 5 ms overlap the work for the other 13.
  EXPECT_NEAR(latency_ms(Collective::all_to_all, 16, cluster), std::hypot(5, 13 * 2), 1e-9);
  EXPECT_NEAR(latency_ms(Collective::all_to_all, 2, cluster), 1, 1e-9);
  EXPECT_NEAR(latency_ms(Collective::send_recv, 16, cluster), 5, 1e-9);
}

TEST(Proxy, TakesATimeForEachStepOfARingThatLeavesItsNode) {
  Cluster cluster = toy_cluster();
  cluster.extension->network.proxy_step_seconds = 10e-3;
  // The 7 steps have four hops of 1 ms on NVLink, and three of 5 ms on the network.
  EXPECT_NEAR(latency_ms(Collective::all_gather, 8, cluster), std::hypot(19, 7 * 10), 1e-9);
  EXPECT_NEAR(latency_ms(Collective::all_gather, 2, cluster), 1, 1e-9);
}

TEST(Pat, HasALatencyThatIsLinearInTheRanks) {
  Cluster cluster = toy_cluster();
  cluster.ranks_per_node = 1;
  // Each of 6 levels takes 5 ms / 3.5, and each rank 2.8 us.
  EXPECT_NEAR(latency_ms(Collective::all_gather, 64, cluster), (30 / 3.5) + (64 * 2.8e-3), 1e-9);
}

TEST(Pat, NeedsOneGpuInEachNvlinkDomain) {
  const CollectiveRun one_per_node{.collective = Collective::all_gather,
                                   .ranks = 72,
                                   .ranks_per_node = 1,
                                   .size_bytes = 1 << 16};
  EXPECT_EQ(simulate::predict(one_per_node, data::find_cluster("dgx-b200")).method, "PAT");
  EXPECT_THAT(simulate::predict(one_per_node, data::find_cluster("gb200-nvl72")).method,
              HasSubstr("ring"));
}

TEST(Tree, OfTwoNodesSendsTheDataOnce) {
  // Each way has a hop of 1 ms and one of 5 ms, and 1 MB leaves each node through two NICs.
  const CollectiveRun run{
      .collective = Collective::all_reduce, .ranks = 4, .size_bytes = 1'000'000};
  EXPECT_NEAR(simulate::predict(run, toy_cluster()).seconds * 1e3, 12 + 50, 1e-9);
}

TEST(Channels, OfAGroupThatSpansNodesAreFewOnNvlinkToo) {
  const auto channels = [](const char* preset, int ranks) {
    const Cluster& cluster = data::find_cluster(preset);
    const simulate::GroupLayout layout(simulate::Topology(cluster, ranks),
                                       internal::Members(/*first=*/0, /*stride=*/1, ranks),
                                       simulate::Pattern::rings);
    return simulate::send_bytes_per_second(cluster, layout, {.size_bytes = 1 << 30}) /
           cluster.nvlink.channel_bytes_per_second;
  };
  EXPECT_EQ(channels("dgx-h100", 8), 32);
  // A NIC of 50 GB/s needs 4 channels of 14 GB/s, and one of 25 GB/s needs 2.
  EXPECT_EQ(channels("dgx-h100", 16), 4);
  EXPECT_EQ(channels("dgx-a100", 16), 2);
  // The 32 channels serve 8 peers each.
  EXPECT_EQ(channels("dgx-h100", 64), 4);
  EXPECT_EQ(channels("dgx-h100", 128), 2);
  EXPECT_EQ(channels("dgx-h100", 1024), 1);
}

// A further rank may let NCCL choose another algorithm, and it shrinks each rank's shard. Nothing
// else may make the collective faster.
void expect_no_faster_with_one_more_rank(const Cluster& cluster, CollectiveRun run) {
  std::vector<std::int64_t> sizes_bytes(35);
  for (std::size_t i = 0; i < sizes_bytes.size(); ++i) sizes_bytes[i] = std::int64_t{1} << i;
  const auto filled = simulate::predict_sizes(run, sizes_bytes, cluster);
  ++run.ranks;
  const auto beyond = simulate::predict_sizes(run, sizes_bytes, cluster);
  for (std::size_t i = 0; i < sizes_bytes.size(); ++i) {
    // A ring is always on offer, so only another algorithm can explain a gain.
    if (beyond[i].method != filled[i].method && !beyond[i].method.starts_with("ring")) continue;
    const bool has_shards = is_in_parts(run.collective) || beyond[i].method.starts_with("NVLS");
    const double shard_ratio = has_shards ? 1 - (1.0 / run.ranks) : 1;
    EXPECT_GE(beyond[i].seconds, filled[i].seconds * shard_ratio * (1 - 1e-6))
        << to_string(run.collective) << " of " << sizes_bytes[i] << " B on " << run.ranks << " of "
        << cluster.name;
  }
}

TEST(Edges, OfANodeOrARackNeverMakeACollectiveFaster) {
  for (const Cluster& cluster : data::cluster_presets()) {
    const int node = cluster.gpus_per_node;
    const int domain = node * cluster.nodes_per_nvlink_domain;
    for (const int ranks :
         {node, 2 * node, 3 * node, domain, 2 * domain, 4 * domain, 32 * domain}) {
      for (int kind = 0; kind <= static_cast<int>(Collective::send_recv); ++kind)
        expect_no_faster_with_one_more_rank(cluster, {static_cast<Collective>(kind), ranks});
    }
  }
}

TEST(Racks, AreFilledOnlyAsFarAsGroupsStayWithinThem) {
  const auto gpus = [](int world_size, const std::vector<int>& spans) {
    return 4 *
           simulate::scheduled_nodes_per_rack(data::find_cluster("gb200-nvl72"), world_size, spans);
  };
  for (const int span : {16, 32, 64, 128}) EXPECT_EQ(gpus(512, {span, 512}), 64) << span;
  for (const int span : {2, 8, 24, 36, 72, 144}) EXPECT_EQ(gpus(576, {span, 576}), 72) << span;
  EXPECT_EQ(gpus(480, {48}), 48);
  EXPECT_EQ(gpus(512, {512}), 72);
  EXPECT_EQ(gpus(64, {16}), 72);
  // No count suits both groups.
  EXPECT_EQ(gpus(1920, {64, 60}), 72);
}

TEST(Racks, KeepEachGroupOnNvlinkUnlessThePlacementIsGiven) {
  const Body in_groups_of_32 = [](const Rank& rank, const Tensor& x) {
    Mesh(rank, {{"dp", 8}, {"ep", 32}}).along("ep").all_reduce(x);
  };
  Cluster cluster = data::find_cluster("gb200-nvl72");
  const Prediction scheduled = predict(256, in_groups_of_32, cluster);
  EXPECT_EQ(scheduled.network_traffic_bytes, 0);
  EXPECT_THAT(scheduled.warnings, testing::ElementsAre(testing::AllOf(
                                      HasSubstr("32 GPUs are idle"), HasSubstr("4 racks"),
                                      HasSubstr("64 of each rack's 72"))));
  cluster.sources["placement"] = Source::given;
  const Prediction packed = predict(256, in_groups_of_32, cluster);
  EXPECT_GT(packed.network_traffic_bytes, 0);
  EXPECT_GT(packed.time, scheduled.time);
  EXPECT_THAT(packed.warnings, testing::IsEmpty());
}

TEST(Racks, ArePlannedAsIfTheyHadOnlyTheNodesThatAreUsed) {
  const auto plan_on = [](const Cluster& cluster) {
    return simulate::plan_training(
        {data::load_model("qwen3-30b-a3b"), 4096, std::int64_t{4096} * 512,
         "tp=1,cp=1,pp=2,dp=64,ep=16,micro_batch=1,interleave=1,sharding=optimizer,recompute=none"},
        {{{cluster}}});
  };
  Cluster cluster = data::find_cluster("gb200-nvl72");
  const simulate::Plan scheduled = plan_on(cluster);
  EXPECT_THAT(scheduled.warnings, testing::Contains(HasSubstr("16 GPUs are idle")));
  cluster.sources["placement"] = Source::given;
  EXPECT_GT(plan_on(cluster).candidates.front().seconds,
            1.2 * scheduled.candidates.front().seconds);
  cluster.nodes_per_nvlink_domain = cluster.nodes_per_leaf = 16;
  EXPECT_EQ(plan_on(cluster).candidates.front().seconds, scheduled.candidates.front().seconds);
}

/// The toy cluster with PCIe ports, over which 1 MB takes 200 ms.
Cluster toy_without_nvlink() {
  Cluster cluster = toy_cluster();
  cluster.nvlink_bytes_per_second = 0;
  cluster.gpu.host_bytes_per_second = 5e6;
  return cluster;
}

TEST(Pcie, CarriesTrafficWithinANodeAndToTheNic) {
  const auto shift = [](int world_size, int distance) {
    return predict(
        world_size, [=](const Rank& rank, const Tensor& x) { rank.world().shift(x, distance); },
        toy_without_nvlink());
  };
  EXPECT_THAT(shift(2, 1).time, about_ms(1 + 200));
  EXPECT_THAT(shift(2, 1).busiest_link.name, HasSubstr("PCIe of GPU"));
  EXPECT_THAT(shift(2, 1).extrapolations, testing::Contains(HasSubstr("between CPUs")));
  // The NIC alone would need 100 ms.
  EXPECT_THAT(shift(4, 2).time, about_ms(5 + 200));
  // A port carries the 250 kB for each of 3 peers, though only one peer is in its node.
  const CollectiveRun run{
      .collective = Collective::all_to_all, .ranks = 4, .size_bytes = 1'000'000};
  EXPECT_NEAR(simulate::predict(run, toy_without_nvlink()).seconds * 1e3, 5 + 150, 1e-9);
}

TEST(Pcie, HasNeitherLl128NorNvls) {
  Cluster cluster = data::find_cluster("l40s-pcie");
  cluster.nvls = true;
  for (std::int64_t size_bytes = 8; size_bytes <= 1 << 30; size_bytes *= 2) {
    const CollectiveRun run{
        .collective = Collective::all_reduce, .ranks = 8, .size_bytes = size_bytes};
    EXPECT_THAT(simulate::predict(run, cluster).method, testing::AnyOf("ring LL", "ring Simple"));
  }
}

}  // namespace
}  // namespace twinrank::test
