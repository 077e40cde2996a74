// Turns the tests that were found in a text log or a JSON file into timings. Each test needs its
// collective, node count and ranks per node. If the log lacks one, it comes from `LogFacts`, which
// holds the user's flags. A test that cannot be used gives a note with the reason.

#include "timings/nccl_tests_log.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "timings/nccl_tests_json.h"
#include "timings/nccl_tests_lines.h"
#include "timings/nccl_tests_ranks.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// A build may add any suffix to the programs' names, as in "all_reduce_perf_mpi".
Collective collective_of_program(std::string_view program) {
  return parse_collective(program.substr(0, program.find("_perf")));
}

/// The collectives that could have produced the log, going by busbw / algbw, which differs by
/// collective.
std::vector<std::string_view> collectives_matching_busbw(const LoggedTest& test, int ranks) {
  const LogRow& fastest = fastest_row(test);
  const double tolerance = busbw_tolerance(fastest);
  std::vector<std::string_view> names;
  for (int kind = 0; kind <= static_cast<int>(Collective::send_recv); ++kind) {
    const auto collective = static_cast<Collective>(kind);
    if (std::abs((fastest.algbw * bus_factor(collective, ranks)) - fastest.busbw) < tolerance)
      names.push_back(to_string(collective));
  }
  return names;
}

/// The collective that the log names, or else the one from --collective, checked against the bus
/// bandwidth.
Collective collective_of(const LoggedTest& test, const std::string& place, int ranks,
                         const LogFacts& facts) {
  if (!test.program.empty()) return collective_of_program(test.program);
  const std::vector<std::string_view> candidates = collectives_matching_busbw(test, ranks);
  const std::string hint = candidates.empty() ? ""
                                              : fmt::format(" (the bus bandwidth matches {})",
                                                            fmt::join(candidates, " or "));
  if (!facts.collective) {
    internal::refuse("{}: the log does not name its collective; give it with --collective{}", place,
                     hint);
  }
  if (!candidates.empty() && std::ranges::count(candidates, to_string(*facts.collective)) == 0) {
    internal::refuse("{}: the log is not from {}{}; run one command for each collective's logs",
                     place, to_string(*facts.collective), hint);
  }
  return *facts.collective;
}

/// Returns "" if the test has usable timings.
std::string why_unusable(const LoggedTest& test) {
  if (!test.unusable_reason.empty()) return test.unusable_reason;
  if (test.rows.empty() && !test.failure.empty())
    return "the test failed: " + internal::in_quotes(test.failure);
  if (test.rows.empty()) {
    return test.wrong_rows > 0 ? "the test's results were wrong"
                               : "the test ends before its first timing";
  }
  try {
    if (!test.program.empty()) collective_of_program(test.program);
  } catch (const InputError&) {
    return fmt::format("the cost model has no collective {}", internal::in_quotes(test.program));
  }
  return "";
}

void add_test(const LoggedTest& test, const std::string& path, const LogFacts& facts,
              TimingFile& file) {
  const std::string place = fmt::format("{}:{}", path, test.line);
  if (const std::string reason = why_unusable(test); !reason.empty()) {
    file.notes.push_back(fmt::format("{}: nothing usable, because {}", place, reason));
    return;
  }
  const auto [nodes, per_node, note] = ranks_of(test, place, facts);
  if (nodes == 1 && per_node == 1) {
    file.notes.push_back(place +
                         ": nothing usable, because the test has one rank, which sends nothing");
    return;
  }
  if (!note.empty()) file.notes.push_back(fmt::format("{}: {}", place, note));
  const Collective collective = collective_of(test, place, nodes * per_node, facts);
  if (facts.collective.value_or(collective) != collective || facts.nodes.value_or(nodes) != nodes ||
      facts.ranks_per_node.value_or(per_node) != per_node) {
    file.notes.push_back(
        fmt::format("{}: the flags disagree with the log, so the log is used: {} on {} x {} ranks",
                    place, to_string(collective), nodes, per_node));
  }
  for (const LogRow& row : test.rows) {
    file.timings.push_back({.run = CollectiveRun{.collective = collective,
                                                 .ranks = nodes * per_node,
                                                 .ranks_per_node = per_node,
                                                 .size_bytes = row.size_bytes},
                            .seconds = row.seconds,
                            .place = fmt::format("{}:{}", path, row.position)});
  }
  if (test.wrong_rows + test.truncated_rows > 0) {
    file.notes.push_back(
        fmt::format("{}: left out {} rows with wrong results and {} that are cut short", place,
                    test.wrong_rows, test.truncated_rows));
  }
}

}  // namespace

TimingFile parse_nccl_tests_log(std::string_view text, const std::string& path,
                                const LogFacts& facts) {
  const NcclLog log =
      is_nccl_tests_json(text) ? scan_nccl_tests_json(text, path) : scan_nccl_tests_log(text, path);
  TimingFile file{.gpu_name = log.gpu_name};
  for (const LoggedTest& test : log.tests) {
    const bool has_begun =
        test.has_header || !test.program.empty() || !test.rows.empty() || !test.hosts.empty();
    if (has_begun) add_test(test, path, facts, file);
  }
  if (!file.timings.empty() || !file.notes.empty()) return file;
  if (has_nccl_json_keys(text)) {
    file.notes.push_back(path + ": nothing usable, because other text comes before the JSON's '{'");
  } else {
    file.notes.push_back(path +
                         ": nothing usable, because the file is neither nccl-tests' output nor a "
                         "CSV file with a column 'collective', 'q_len', 'top_k', "
                         "'dispatch_transmit_us', or 'm' and 'k'");
  }
  return file;
}

}  // namespace twinrank::data
