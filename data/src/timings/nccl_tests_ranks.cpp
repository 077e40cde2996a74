// Finds the nodes and ranks of a test whose list of devices may be an excerpt. A gap in the ranks
// shows an excerpt, but a missing end does not. The rows show that too, because busbw / algbw grows
// with the number of ranks.

#include "timings/nccl_tests_ranks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// No node has more GPUs, even if a whole NVLink domain were one host.
constexpr int kMostRanksOnHost = 1024;

/// Both ends are included.
struct RankCounts {
  bool has(std::int64_t ranks) const { return least <= ranks && ranks <= most; }

  int least = 1;
  int most = kMaxWorldSize;
};

/// The numbers of ranks n that fit the fastest row. busbw / algbw is (n - 1) / n, or twice that for
/// an all-reduce. A ratio of 1, as in a broadcast, or one that no n gives, says nothing.
RankCounts counts_fitting_busbw(const LoggedTest& test) {
  const LogRow& row = fastest_row(test);
  const double tolerance = busbw_tolerance(row);
  const bool is_telling = std::abs(row.busbw - row.algbw) > tolerance && row.busbw > tolerance;
  if (!is_telling) return {};
  const double limit = row.busbw > row.algbw ? 2 * row.algbw : row.algbw;
  const auto ranks_giving = [&](double busbw) {
    return busbw < limit ? std::fmin(limit / (limit - busbw), kMaxWorldSize) : kMaxWorldSize;
  };
  if (row.busbw - tolerance >= limit) return {};
  const RankCounts counts{static_cast<int>(std::ceil(ranks_giving(row.busbw - tolerance))),
                          static_cast<int>(ranks_giving(row.busbw + tolerance))};
  return counts.least <= counts.most ? counts : RankCounts{};
}

/// The ranks on each host, if every listed host has the same number.
std::optional<int> uniform_ranks_per_host(const LoggedTest& test) {
  std::map<int, int> ranks_by_host;
  for (const auto& [rank, host] : test.hosts) ++ranks_by_host[host];
  std::set<int> counts;
  for (const auto& [host, ranks] : ranks_by_host) counts.insert(ranks);
  return counts.size() == 1 ? std::optional(*counts.begin()) : std::nullopt;
}

/// Whether the listed ranks fit nodes that each hold `per_node` consecutive ranks.
bool fits_consecutive_ranks(const LoggedTest& test, int per_node) {
  std::map<int, int> host_of_node;
  std::map<int, int> node_of_host;
  return std::ranges::all_of(test.hosts, [&](const auto& listed) {
    const int node = listed.first / per_node;
    return host_of_node.emplace(node, listed.second).first->second == listed.second &&
           node_of_host.emplace(listed.second, node).first->second == node;
  });
}

/// The only launch on equal nodes that fits an excerpt, if there is just one.
std::optional<LoggedRanks> only_fitting_launch(const LoggedTest& test, RankCounts counts) {
  // A launcher may also deal ranks to the nodes in turn. Neighbours on one host rule that out.
  const auto are_neighbours = [](const auto& a, const auto& b) {
    return a.first + 1 == b.first && a.second == b.second;
  };
  if (std::ranges::adjacent_find(test.hosts, are_neighbours) == test.hosts.end()) return {};
  std::optional<LoggedRanks> found;
  for (int per_node = 2; per_node <= kMostRanksOnHost; ++per_node) {
    const int fewest_nodes = (counts.least + per_node - 1) / per_node;
    const int most_nodes = counts.most / per_node;
    if (fewest_nodes > most_nodes || !fits_consecutive_ranks(test, per_node)) continue;
    if (found || fewest_nodes < most_nodes) return {};
    found = LoggedRanks{.nodes = most_nodes, .per_node = per_node};
  }
  return found;
}

/// `listed_end` is 1 more than the highest rank of an excerpt, and otherwise 0.
LoggedRanks ranks_from_flags(int nodes, int per_node, int listed_end, RankCounts by_busbw,
                             const std::string& place) {
  const std::int64_t ranks = std::int64_t{nodes} * per_node;
  if (ranks < listed_end) {
    internal::refuse(
        "{}: the log lists rank {}, but `--nodes {} --ranks-per-node {}` is only {}; give the "
        "flags of this test",
        place, listed_end - 1, nodes, per_node, internal::counted(ranks, "rank"));
  }
  if (by_busbw.has(ranks)) return {nodes, per_node};
  return {nodes, per_node,
          fmt::format("the flags give {} ranks, but the bus bandwidth is that of {} or {}; check "
                      "--nodes and --ranks-per-node",
                      ranks, ranks < by_busbw.least ? by_busbw.least : by_busbw.most,
                      ranks < by_busbw.least ? "more" : "fewer")};
}

}  // namespace

LoggedRanks ranks_of(const LoggedTest& test, const std::string& place, const LogFacts& facts) {
  const auto listed = static_cast<int>(test.hosts.size());
  const int listed_end = listed == 0 ? 0 : test.hosts.rbegin()->first + 1;
  const RankCounts by_busbw = counts_fitting_busbw(test);
  const RankCounts counts{std::max(by_busbw.least, listed_end), by_busbw.most};
  // An ellipsis may stand for other output than devices, which only the rows can show.
  const bool is_excerpt = listed < counts.least || (test.has_ellipsis && listed < counts.most);
  if (const std::optional<int> per_host = uniform_ranks_per_host(test); per_host && !is_excerpt) {
    return {listed / *per_host, *per_host};
  }
  if (facts.nodes && facts.ranks_per_node) {
    return ranks_from_flags(*facts.nodes, *facts.ranks_per_node, is_excerpt ? listed_end : 0,
                            by_busbw, place);
  }
  if (auto launch = is_excerpt ? only_fitting_launch(test, counts) : std::nullopt) {
    launch->note = fmt::format(
        "the log lists only {} of its ranks; those and the bus bandwidth show {} x {} ranks, if "
        "the nodes are alike",
        listed, launch->nodes, launch->per_node);
    return *launch;
  }
  std::string flaw = "lists unequal numbers of ranks on its hosts";
  if (is_excerpt) {
    flaw = fmt::format("lists only {} of its {}{} ranks", listed, counts.least,
                       counts.least == counts.most ? "" : " or more");
  }
  if (listed == counts.least && is_excerpt) flaw = "has an ellipsis after its devices";
  internal::refuse("{}: the log {}; say how the test ran, as in `--nodes 2 --ranks-per-node 8`{}",
                   place, listed == 0 ? "does not list its devices" : flaw,
                   test.program.empty() && !facts.collective
                       ? ", and which test it is, as in `--collective all-reduce`"
                       : "");
}

}  // namespace twinrank::data
