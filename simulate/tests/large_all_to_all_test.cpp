// Tests what makes an all-to-all on a large group cheap to estimate: the approximation that moves
// its messages in lockstep, against exact sharing, and the forms in which its counts are kept.

#include <numeric>

#include "cost/replay/lockstep.h"
#include "toy_cluster.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/data/clusters.h"

namespace twinrank::test {
namespace {

/// The bytes that one rank sends to another.
using MessageBytes = std::function<std::int64_t(int from, int to)>;

std::vector<std::int64_t> bytes_of_rank(const MessageBytes& bytes, int rank, int ranks,
                                        bool sends) {
  std::vector<std::int64_t> rows(ranks);
  for (int peer = 0; peer < ranks; ++peer)
    rows[peer] = sends ? bytes(rank, peer) : bytes(peer, rank);
  return rows;
}

Trace trace_of_all_to_all(int ranks, const MessageBytes& sent, const MessageBytes& expected) {
  const Description description = [&](const Rank& rank, const Tensors&) {
    const std::vector<std::int64_t> rows = bytes_of_rank(sent, rank.index(), ranks, /*sends=*/true);
    const TensorType type{DType::uint8, {std::reduce(rows.begin(), rows.end())}};
    rank.world().all_to_all(rank.work({.outputs = {type}}).front(), rows,
                            bytes_of_rank(expected, rank.index(), ranks, /*sends=*/false));
    return Tensors{};
  };
  return record_trace(algorithm_of(description), {.world_size = ranks});
}

/// Sizes that are random, or that depend on the receiver as in a skewed MoE, or on the sender.
MessageBytes random_pattern(internal::Random& random, int ranks) {
  const std::int64_t kind = random.below(3);
  std::vector<std::int64_t> table(static_cast<std::size_t>(ranks) * ranks);
  for (int i = 0; i < ranks * ranks; ++i) {
    const int popularity = 1 + (kind == 1 ? i % ranks : i / ranks);
    table[i] = kind == 0 ? 1000 * random.below(128) : 1'000'000 / popularity;
  }
  return [=](int from, int to) { return table[(from * ranks) + to]; };
}

// Lockstep is used only for groups too large to solve exactly in a test, so this one builds it
// directly. The cluster has no latency, so the predicted time is that of the transfers.
TEST(Lockstep, ExactSharingLiesBetweenItsTimeAndItsBound) {
  internal::Random random(0);
  int loose_cases = 0;
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    Cluster cluster = toy_cluster();
    cluster.nvlink = {};
    cluster.network = {};
    cluster.gpus_per_node = 2 << random.below(2);
    cluster.nics_per_node = 1 << random.below(2);
    cluster.nodes_per_leaf = 2;
    cluster.oversubscription = static_cast<double>(1 << random.below(3));
    cluster.pxn = random.below(2) == 0;
    const auto ranks = static_cast<int>(6 + random.below(19));
    const MessageBytes bytes = random_pattern(random, ranks);
    const Trace trace = trace_of_all_to_all(ranks, bytes, bytes);
    const Prediction exact = simulate::estimate_trace(trace, cluster, {.exact = true});

    const internal::Members members(/*first=*/0, /*stride=*/1, ranks);
    simulate::AllToAllSends sends{.members = &members, .row_bytes = 1};
    for (const trace::Program& program : trace.data().programs) {
      sends.rows.push_back(&program.collectives.front().send_rows);
    }
    const simulate::Topology topology(cluster, ranks);
    simulate::EventQueue events;
    const simulate::Flows flows(topology.usable_bytes_per_second(), events, /*always_exact=*/true);
    const simulate::LockstepAllToAll lockstep(sends, topology,
                                              {topology, members, simulate::Pattern::rings}, flows);
    const double exact_seconds = simulate::in_seconds(exact.exposed_communication_time);
    EXPECT_GE(exact_seconds, lockstep.lower_bound_seconds() * (1 - 1e-6));
    // Messages of one class end together, which exact sharing need not achieve.
    EXPECT_LE(exact_seconds, lockstep.idle_seconds() * 1.005);
    EXPECT_EQ(lockstep.bytes().network, exact.network_traffic_bytes);
    EXPECT_EQ(lockstep.bytes().nvlink, exact.nvlink_traffic_bytes);
    loose_cases += lockstep.idle_seconds() > 1.02 * exact_seconds ? 1 : 0;
  }
  // The bound must be tested where it matters.
  EXPECT_GT(loose_cases, 3);
}

// 520 ranks send just over 2^18 messages. With three sizes, exact sharing needs only a few solves.
constexpr int kLockstepRanks = 520;

std::int64_t three_sizes(int /*from*/, int to) { return std::int64_t{4096} << (to % 3); }

TEST(Lockstep, IsReportedAndAgreesWithExactSharing) {
  const Cluster& cluster = data::find_cluster("dgx-h100");
  const Trace trace = trace_of_all_to_all(kLockstepRanks, three_sizes, three_sizes);
  const Prediction approximate = simulate::estimate_trace(trace, cluster);
  const Prediction exact = simulate::estimate_trace(trace, cluster, {.exact = true});
  EXPECT_EQ(approximate.solver.flows, 3);
  EXPECT_EQ(approximate.solver.sharing, Solver::Sharing::approximate);
  EXPECT_EQ(exact.solver.flows, kLockstepRanks * (kLockstepRanks - 1));
  EXPECT_EQ(exact.solver.sharing, Solver::Sharing::exact);

  const double ratio = in_milliseconds(exact.time) / in_milliseconds(approximate.time);
  EXPECT_LT(approximate.solver.error_bound, 0.05);
  EXPECT_GE(ratio, 1 - approximate.solver.error_bound - 1e-6);
  EXPECT_LE(ratio, 1 + 1e-6);
  EXPECT_EQ(approximate.network_traffic_bytes, exact.network_traffic_bytes);
  EXPECT_EQ(approximate.busiest_link.name, exact.busiest_link.name);
  EXPECT_NEAR(approximate.busiest_link.bytes / exact.busiest_link.bytes, 1, 1e-6);
}

TEST(Lockstep, IsNotUsedWhereItWouldBeFarOff) {
  // The large message stays within a node, where it really ends long before the small ones have
  // crossed the network. In lockstep it would only start then.
  const MessageBytes bytes = [](int from, int to) { return from == 0 && to == 1 ? 4 << 20 : 4096; };
  const Prediction prediction = simulate::estimate_trace(
      trace_of_all_to_all(kLockstepRanks, bytes, bytes), data::find_cluster("dgx-h100"));
  EXPECT_EQ(prediction.solver.flows, kLockstepRanks * (kLockstepRanks - 1));
}

TEST(LargeAllToAll, OneWrongSplitSizeIsDiagnosed) {
  const MessageBytes expected = [](int from, int to) {
    return three_sizes(from, to) + (from == 300 && to == 77 ? 1 : 0);
  };
  const Trace trace = trace_of_all_to_all(kLockstepRanks, three_sizes, expected);
  EXPECT_THAT([&] { simulate::estimate_trace(trace, toy_cluster()); },
              throws_saying<Fault>("disagree", "300", "77"));
}

TEST(LargeAllToAll, RepeatingRowsGiveThePredictionOfTheWholeTable) {
  const Algorithm& moe = find_algorithm("moe");
  // Without skew, 24 choices over 64 experts repeat after 8 ranks, and with it after one.
  for (const double skew : {0.0, 0.8}) {
    for (const char* dispatcher : {"alltoall", "deepep"}) {
      Parameters settings{{"tokens", 12}, {"num_experts", 64}, {"skew", skew}, {"backward", 1}};
      settings.set("dispatcher", dispatcher);
      const Workload workload = make_workload(moe, 32, settings);
      Workload whole = workload;
      whole.host_read = [&](std::string_view name, int rank) {
        return workload.host_read(name, rank);
      };
      EXPECT_TRUE(simulate::estimate(moe, workload, toy_cluster()) ==
                  simulate::estimate(moe, whole, toy_cluster()))
          << dispatcher << " " << skew;
    }
  }
}

TEST(LargeAllToAll, JaggedRanksWithEquallyManyKeysShareAProgram) {
  const Parameters settings{{"key_splits", std::vector<std::int64_t>{3, 0, 3, 1, 1, 3, 0, 3}},
                            {"variable_stride", 1}};
  Prediction shared = estimate("jagged-all-to-all", 8, settings);
  EXPECT_EQ(shared.solver.programs, 3);
  shared.solver.programs = 8;
  EXPECT_TRUE(shared == estimate("jagged-all-to-all", 8, settings, toy_cluster(),
                                 {.folding = simulate::Folding::none}));
  EXPECT_EQ(estimate("jagged-all-to-all", 4096, {}).solver.programs, 1);
}

}  // namespace
}  // namespace twinrank::test
