// Compares the predicted end times of uneven all-to-alls with those of the network simulator
// SimGrid, on several shapes of network. SimGrid shares links max-min fairly and exactly, and has
// no code in common with twinrank.

#include <fmt/format.h>

#include <map>
#include <numeric>
#include <simgrid/s4u.hpp>

#include "toy_cluster.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::test {
namespace {

namespace s4u = simgrid::s4u;

constexpr int kRanks = 32;
constexpr int kGpusPerNode = 4;
/// A row of the tensor that `predict` gives each rank: 500 float32 elements.
constexpr std::int64_t kRowBytes = 2000;
/// The even ranks and the odd ranks each run an uneven all-to-all. The odd ranks start this much
/// later, so that flows join links that are already busy.
constexpr double kDelaySeconds = 0.02;

/// A random count that depends only on the two ranks. At most 30 rows for each of a group's 16
/// ranks fit in the tensor's 500.
std::int64_t rows_between(int from, int to) { return internal::Random(from, "rows", to).below(31); }

/// The time at which each rank finishes, according to twinrank.
std::vector<double> twinrank_end_seconds(const Cluster& cluster) {
  const Body body = [](const Rank& rank, const Tensor& x) {
    const int self = rank.index();
    std::vector<std::int64_t> sent;
    std::vector<std::int64_t> received;
    for (int peer = self % 2; peer < kRanks; peer += 2) {
      sent.push_back(rows_between(self, peer));
      received.push_back(rows_between(peer, self));
    }
    busy(rank, self % 2 * kDelaySeconds * 1e3);
    Mesh(rank, {{"group", kRanks / 2}, {"parity", 2}})
        .along("group")
        .all_to_all(slice(x, 0, 0, std::reduce(sent.begin(), sent.end())), sent, received);
  };
  std::vector<double> ends(kRanks);
  for (const TraceEvent& step : predict(kRanks, body, cluster, {.trace_ranks = kRanks}).trace)
    ends[step.rank] = in_milliseconds(step.end) / 1e3;
  return ends;
}

/// The same cluster and messages in SimGrid. The routes are written from docs/clusters.md, not
/// taken from twinrank's Topology.
class SimGridCluster {
 public:
  SimGridCluster(s4u::NetZone& zone, Cluster cluster) : zone_(&zone), cluster_(std::move(cluster)) {
    for (int rank = 0; rank < kRanks; ++rank)
      hosts_.push_back(zone.create_host(fmt::format("{} {}", cluster_.name, rank), 1)->seal());
    for (int from = 0; from < kRanks; ++from) {
      for (int to = from % 2; to < kRanks; to += 2) {
        if (to != from) {
          zone.add_route(hosts_[from]->get_netpoint(), hosts_[to]->get_netpoint(),
                         /*gw_src=*/nullptr, /*gw_dst=*/nullptr, route(from, to),
                         /*symmetrical=*/false);
        }
      }
    }
  }

  /// Starts the all-to-all of the even ranks (0) or of the odd ranks (1).
  void start(int parity) {
    for (int from = parity; from < kRanks; from += 2) {
      for (int to = parity; to < kRanks; to += 2) {
        if (to == from || rows_between(from, to) == 0) continue;
        messages_[{from, to}] =
            s4u::Comm::sendto_async(hosts_[from], hosts_[to], rows_between(from, to) * kRowBytes);
      }
    }
  }

  void expect_same_end_times() const {
    std::vector<double> theirs(kRanks);
    for (const auto& [pair, message] : messages_) {
      for (const int rank : {pair.first, pair.second})
        theirs[rank] = std::max(theirs[rank], message->get_finish_time());
    }
    const std::vector<double> ours = twinrank_end_seconds(cluster_);
    for (int rank = 0; rank < kRanks; ++rank)
      EXPECT_NEAR(ours[rank] / theirs[rank], 1, 1e-4) << cluster_.name << ", rank " << rank;
  }

 private:
  std::vector<s4u::LinkInRoute> route(int from, int to) {
    std::vector<s4u::LinkInRoute> links;
    // Adds the sender's outbound link and the receiver's inbound link of one kind.
    const auto cross = [&](const char* kind, int out, int in, double rate) {
      for (const std::string& name : {fmt::format("{} {} out {}", cluster_.name, kind, out),
                                      fmt::format("{} {} in {}", cluster_.name, kind, in)}) {
        if (!links_.contains(name)) links_[name] = zone_->create_link(name, rate)->seal();
        links.emplace_back(links_[name]);
      }
    };
    const int domain_gpus = kGpusPerNode * cluster_.nodes_per_nvlink_domain;
    // NIC i of every node is on rail i, and each rail has a leaf switch for every `nodes_per_leaf`
    // nodes.
    const int rails = cluster_.nics_per_node;
    const auto rail = [&](int rank) { return rank % kGpusPerNode * rails / kGpusPerNode; };
    const auto nic = [&](int rank) { return (rank / kGpusPerNode * rails) + rail(rank); };
    const auto leaf = [&](int rank) {
      return (rank / kGpusPerNode / cluster_.nodes_per_leaf * rails) + rail(rank);
    };
    const bool is_same_domain = from / domain_gpus == to / domain_gpus;
    // The relay is the GPU to which NVLink takes the message: the receiver if it is in the same
    // NVLink domain, or with PXN the GPU in the sender's node that has the receiver's index.
    int relay = cluster_.pxn && rail(from) != rail(to)
                    ? from - (from % kGpusPerNode) + (to % kGpusPerNode)
                    : from;
    if (is_same_domain) relay = to;
    if (relay != from) cross("port", from, relay, cluster_.nvlink_bytes_per_second);
    if (is_same_domain) return links;
    cross("nic", nic(relay), nic(to), cluster_.nic_bytes_per_second);
    if (leaf(relay) != leaf(to)) {
      cross("uplink", leaf(relay), leaf(to),
            cluster_.nic_bytes_per_second * cluster_.nodes_per_leaf / cluster_.oversubscription);
    }
    return links;
  }

  s4u::NetZone* zone_;
  Cluster cluster_;
  std::vector<s4u::Host*> hosts_;
  std::map<std::string, s4u::Link*> links_;
  std::map<std::pair<int, int>, s4u::CommPtr> messages_;
};

Cluster cluster_with(const char* name, int nics, int domain_nodes, double oversubscription,
                     bool pxn) {
  return {.name = name,
          .gpus_per_node = kGpusPerNode,
          .nodes_per_nvlink_domain = domain_nodes,
          .nvlink_bytes_per_second = 2e7,
          .nics_per_node = nics,
          .nic_bytes_per_second = 1e7,
          .pxn = pxn,
          .nodes_per_leaf = 4,
          .oversubscription = oversubscription,
          .gpu = toy_cluster().gpu};
}

TEST(SimGrid, AgreesOnEveryRanksEndTime) {
  const s4u::Engine engine("twinrank");
  // Plain max-min sharing, without SimGrid's corrections for TCP.
  for (const char* option : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"})
    s4u::Engine::set_config(option);
  s4u::NetZone* zone = s4u::create_full_zone("all");
  std::vector<SimGridCluster> models;
  for (const Cluster& cluster :
       {cluster_with("flat", /*nics=*/4, /*domain_nodes=*/1, /*oversubscription=*/1, /*pxn=*/false),
        cluster_with("shared NICs", /*nics=*/1, /*domain_nodes=*/1, /*oversubscription=*/1,
                     /*pxn=*/false),
        cluster_with("oversubscribed", /*nics=*/1, /*domain_nodes=*/1, /*oversubscription=*/3,
                     /*pxn=*/false),
        cluster_with("PXN", /*nics=*/4, /*domain_nodes=*/1, /*oversubscription=*/2, /*pxn=*/true),
        cluster_with("racks", /*nics=*/2, /*domain_nodes=*/2, /*oversubscription=*/4,
                     /*pxn=*/true)}) {
    models.emplace_back(*zone, cluster);
  }
  zone->seal();
  engine.seal_platform();
  for (SimGridCluster& model : models) model.start(/*parity=*/0);
  engine.run_until(kDelaySeconds);
  for (SimGridCluster& model : models) model.start(/*parity=*/1);
  engine.run();
  for (const SimGridCluster& model : models) model.expect_same_end_times();
}

}  // namespace
}  // namespace twinrank::test
