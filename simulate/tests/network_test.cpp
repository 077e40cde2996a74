// Tests the predicted times of sends and collectives, against times worked out by hand. On the toy
// cluster, a node has two GPUs and two NICs, and each rank's tensor is 1 MB. A send then takes 1 ms
// of latency plus 10 ms over NVLink, or 5 ms plus 100 ms through a NIC.
//
// NIC i of every node is on rail i. A pod is `nodes_per_leaf` nodes, with one leaf switch for each
// rail, and traffic between two leaves crosses the spine.

#include <cmath>

#include "toy_cluster.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::test {
namespace {

using namespace std::chrono_literals;

/// Every rank r sends its tensor to rank r + distance, modulo the world size.
Body shift_by(int distance) {
  return [=](const Rank& rank, const Tensor& x) { rank.world().shift(x, distance); };
}

void all_reduce_world(const Rank& rank, const Tensor& x) { rank.world().all_reduce(x); }

TEST(Links, AreNvlinkInsideANodeAndNicsBetween) {
  EXPECT_EQ(predict(2, shift_by(1)).time, 11ms);
  const Prediction two_nodes = predict(4, shift_by(1));
  EXPECT_EQ(two_nodes.time, 105ms);
  EXPECT_EQ(two_nodes.nvlink_traffic_bytes, 2e6);
  EXPECT_EQ(two_nodes.network_traffic_bytes, 2e6);
  // Each node's GPU 1 sends to the other node's GPU 0, which is on another rail.
  EXPECT_EQ(two_nodes.spine_traffic_bytes, 2e6);
  EXPECT_EQ(two_nodes.busiest_link.name, "NIC 0 of node 0, in");
  EXPECT_NEAR(two_nodes.busiest_link.utilisation, 100.0 / 105, 1e-9);
  EXPECT_EQ(
      predict(2, [](const Rank& rank, const Tensor& x) { rank.world().shift_all({x, x}, 1); }).time,
      21ms);
}

TEST(Links, FollowTheClustersShape) {
  const auto shift_on = [](int world_size, int distance,
                           const std::function<void(Cluster&)>& change) {
    Cluster cluster = toy_cluster();
    change(cluster);
    return predict(world_size, shift_by(distance), cluster);
  };
  // Each case gives the world size, the distance of the shift, and a change to the toy cluster.
  EXPECT_EQ(shift_on(4, 1, [](Cluster& c) { c.nodes_per_nvlink_domain = 2; }).time, 11ms);
  // Two GPUs share one NIC, and then each GPU has four NICs.
  EXPECT_EQ(shift_on(4, 2, [](Cluster& c) { c.nics_per_node = 1; }).time, 205ms);
  EXPECT_EQ(shift_on(4, 2, [](Cluster& c) { c.nics_per_node = 8; }).time, 30ms);
  EXPECT_EQ(shift_on(2, 1, [](Cluster& c) { c.ranks_per_node = 1; }).time, 105ms);
  EXPECT_EQ(shift_on(4, 2, [](Cluster& c) { c.placement = RankOrder::round_robin; }).time, 11ms);
  EXPECT_EQ(shift_on(4, 2,
                     [](Cluster& c) {
                       c.slow_parts = {{.kind = SlowPart::Kind::nic, .rank = 3, .speed = 0.25}};
                     })
                .time,
            405ms);
  // With PXN, a message first crosses NVLink to the GPU that is on the receiver's rail.
  const Prediction relayed = shift_on(4, 1, [](Cluster& c) { c.pxn = true; });
  EXPECT_EQ(relayed.spine_traffic_bytes, 0);
  EXPECT_EQ(relayed.nvlink_traffic_bytes, 4e6);
}

TEST(Links, OfAnOversubscribedLeafLimitOnlyTrafficOverTheSpine) {
  Cluster cluster = toy_cluster();
  cluster.nodes_per_leaf = 4;
  cluster.oversubscription = 2;
  // A leaf's uplinks have the rate of two NICs. A shift by one node sends one flow through them,
  // and a shift by a whole pod sends four.
  EXPECT_EQ(predict(16, shift_by(2), cluster).time, 105ms);
  EXPECT_EQ(predict(16, shift_by(8), cluster).time, 205ms);
  EXPECT_THAT(predict(8, shift_by(2), cluster).warnings,
              testing::ElementsAre(testing::HasSubstr("nodes_per_leaf")));
  cluster.placement = RankOrder::scattered;
  EXPECT_GT(predict(256, shift_by(2), cluster).time, 150ms);
}

TEST(Links, AreSharedAcrossGroups) {
  // Each all-reduce is a reduce-scatter and an all-gather, of 0.5 MB each. With half of the NVLink
  // port's bandwidth, each of the two takes 10 ms, plus a hop of 1 ms.
  const Body two_at_once = [](const Rank& rank, const Tensor& x) {
    for (const char* name : {"a", "b"}) rank.group(name, {0, 1}, GroupStream::own).all_reduce(x);
  };
  EXPECT_THAT(predict(2, two_at_once).time, about_ms(2 * (1 + 10)));
}

TEST(Ring, HasOneHopPerPeerAndSendsAllButTheLocalShard) {
  // A reduce-scatter and an all-gather, each with a hop of 1 ms and 0.5 MB over NVLink.
  EXPECT_THAT(predict(2, all_reduce_world).time, about_ms(2 * (1 + 5)));
  // 3 MB leave each node through two NICs. That hides all hops but the one within a node.
  EXPECT_THAT(
      predict(4, [](const Rank& rank, const Tensor& x) { rank.world().all_gather(x); }).time,
      about_ms(1 + 150));
  const Prediction broadcast =
      predict(2, [](const Rank& rank, const Tensor& x) { rank.world().broadcast(x, 0); });
  EXPECT_THAT(broadcast.time, about_ms(11));
  EXPECT_EQ(broadcast.nvlink_traffic_bytes, 1e6);
}

TEST(Ring, UsesEveryNicEqually) {
  Cluster cluster = toy_cluster();
  cluster.gpus_per_node = 4;
  cluster.nics_per_node = 3;
  // 7 MB leave each node through three NICs, after three hops within a node.
  EXPECT_THAT(predict(
                  8, [](const Rank& rank, const Tensor& x) { rank.world().all_gather(x); }, cluster)
                  .time,
              about_ms(3 + (700.0 / 3)));
}

TEST(Tree, BeatsTheRingWhereLatencyDominates) {
  // The data goes up and down a tree of 64 nodes, each way with one hop of 1 ms within a node and
  // six of 5 ms between nodes. 2 MB leave each node through two NICs. A ring's hops alone would
  // take 2 x (64 x 1 + 63 x 5) ms.
  const Prediction prediction = predict(128, all_reduce_world);
  EXPECT_THAT(prediction.time, about_ms(62 + 100));
  EXPECT_EQ(prediction.critical_path.front().method, "tree Simple");
}

TEST(Nccl, ChoosesByShapeAndSize) {
  const auto method = [](const char* cluster, const CollectiveRun& run) {
    return simulate::predict(run, data::find_cluster(cluster)).method;
  };
  const auto all_reduce_method = [&](const char* cluster, int ranks, std::int64_t size_bytes) {
    return method(cluster,
                  {.collective = Collective::all_reduce, .ranks = ranks, .size_bytes = size_bytes});
  };
  EXPECT_EQ(all_reduce_method("dgx-h100", /*ranks=*/8, /*size_bytes=*/8), "ring LL");
  EXPECT_EQ(all_reduce_method("dgx-h100", /*ranks=*/8, /*size_bytes=*/1 << 22), "ring LL128");
  EXPECT_EQ(all_reduce_method("dgx-h100", /*ranks=*/8, /*size_bytes=*/1 << 30), "NVLS");
  EXPECT_EQ(all_reduce_method("dgx-a100", /*ranks=*/8, /*size_bytes=*/1 << 30), "ring Simple");
  EXPECT_EQ(all_reduce_method("dgx-h100", /*ranks=*/512, /*size_bytes=*/8), "tree LL");
  EXPECT_EQ(method("dgx-h100", {.collective = Collective::all_gather,
                                .ranks = 64,
                                .ranks_per_node = 1,
                                .size_bytes = 1 << 16}),
            "PAT");
}

TEST(Nccl, ChoosesAnAlgorithmForEachSizeOfASweep) {
  const Cluster cluster = data::find_cluster("dgx-h100");
  const std::vector<std::int64_t> sizes_bytes = {8, 1 << 30};
  const std::vector<simulate::RunPrediction> rows = simulate::predict_sizes(
      {.collective = Collective::all_reduce, .ranks = 8}, sizes_bytes, cluster);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].method, "ring LL");
  EXPECT_EQ(rows[1].method, "NVLS");
  const CollectiveRun larger{
      .collective = Collective::all_reduce, .ranks = 8, .size_bytes = 1 << 30};
  EXPECT_EQ(rows[1].seconds, simulate::predict(larger, cluster).seconds);
}

TEST(AllToAll, WaitsForTheBusiestReceiver) {
  // All send to rank 0, whose NIC carries the megabytes of ranks 2 and 3.
  const Body body = [](const Rank& rank, const Tensor& x) {
    rank.world().all_to_all(x, {500, 0, 0, 0},
                            std::vector<std::int64_t>(4, rank.index() == 0 ? 500 : 0));
  };
  const Prediction prediction = predict(4, body);
  EXPECT_EQ(prediction.time, 205ms);
  EXPECT_EQ(prediction.solver.sharing, Solver::Sharing::exact);
}

TEST(AllToAll, CostsTheSameAsOneFlowOrAsMany) {
  // With equal splits the all-to-all is modelled as one flow. Changing only the rows that a rank
  // keeps for itself makes the splits unequal, so that the same messages are modelled one by one.
  const auto with_own_rows = [](std::int64_t own) -> Body {
    return [=](const Rank& rank, const Tensor& x) {
      std::vector<std::int64_t> rows(16, 30);
      rows[rank.index()] = own;
      rank.world().all_to_all(slice(x, 0, 0, 450 + own), rows, rows);
    };
  };
  Cluster cluster = toy_cluster();
  cluster.nodes_per_leaf = 4;
  cluster.oversubscription = 4;
  for (const bool pxn : {false, true}) {
    cluster.pxn = pxn;
    const Prediction even = predict(16, with_own_rows(30), cluster);
    const Prediction uneven = predict(16, with_own_rows(31), cluster);
    EXPECT_EQ(even.solver.flows, 1);
    EXPECT_THAT(even.time, about_ms(in_milliseconds(uneven.time)));
    EXPECT_EQ(even.nvlink_traffic_bytes, uneven.nvlink_traffic_bytes);
    EXPECT_EQ(even.spine_traffic_bytes, uneven.spine_traffic_bytes);
  }
}

TEST(Collectives, TakeTheSameTimeInAnAlgorithmAsInABenchmark) {
  const std::vector<std::pair<Collective, Body>> bodies = {
      {Collective::all_reduce, all_reduce_world},
      {Collective::send_recv, shift_by(1)},
      {Collective::broadcast,
       [](const Rank& rank, const Tensor& x) { rank.world().broadcast(x, 0); }},
      {Collective::reduce_scatter, [](const Rank& rank, const Tensor& x) {
         rank.world().reduce_scatter(reshape(x, {rank.world_size(), 250'000 / rank.world_size()}));
       }}};
  for (const Cluster& cluster : data::cluster_presets()) {
    for (const auto& [collective, body] : bodies) {
      for (const int ranks : {2, 8, 20, 400}) {
        const double seconds =
            simulate::predict(
                CollectiveRun{.collective = collective, .ranks = ranks, .size_bytes = 1'000'000},
                cluster)
                .seconds;
        EXPECT_THAT(predict(ranks, body, cluster).time, about_ms(seconds * 1e3))
            << cluster.name << ' ' << to_string(collective) << ' ' << ranks;
      }
    }
  }
}

TEST(Collectives, AreNeverSlowedByMoreBandwidthOnEveryLink) {
  internal::Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    Cluster cluster = data::cluster_presets()[random.below(std::ssize(data::cluster_presets()))];
    cluster.nics_per_node = 1 << random.below(4);
    cluster.nodes_per_leaf = 1 << random.below(4);
    cluster.oversubscription = static_cast<double>(1 + random.below(4));
    const CollectiveRun run{.collective = static_cast<Collective>(random.below(7)),
                            .ranks = static_cast<int>(2 + random.below(100)),
                            .ranks_per_node = static_cast<int>(random.below(5)),
                            .size_bytes = std::int64_t{1} << random.below(35)};
    const double before = simulate::predict(run, cluster).seconds;
    const double speedup = 1 + (static_cast<double>(random.below(100)) / 50);
    cluster.nic_bytes_per_second *= speedup;
    cluster.nvlink_bytes_per_second *= speedup;
    ASSERT_LE(simulate::predict(run, cluster).seconds, before * (1 + 1e-12)) << "trial " << trial;
  }
}

TEST(AllToAll, IsNeverSlowedByMoreBandwidthOnEveryLink) {
  Cluster cluster = data::find_cluster("dgx-a100");
  Picoseconds before = Picoseconds::max();
  for (int step = 0; step < 6; ++step) {
    const Picoseconds time =
        estimate("moe", 24, {{"tokens", 4096}, {"hidden", 1024}, {"skew", 0.7}}, cluster).time;
    EXPECT_LE(time, before);
    before = time;
    cluster.nic_bytes_per_second *= 1.3;
    cluster.nvlink_bytes_per_second *= 1.3;
  }
}

}  // namespace
}  // namespace twinrank::test
