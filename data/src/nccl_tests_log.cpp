// Launchers put prefixes before and inside lines, and NCCL and its plug-ins print between them. So
// each line is searched for what it holds, and any other is passed over.

#include "nccl_tests_log.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <iterator>
#include <map>
#include <span>
#include <sstream>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::data {
namespace {

using Words = std::vector<std::string>;

/// Takes out Open MPI's "[1,0]<stdout>:", wherever it has landed.
Words words_of(std::string line) {
  constexpr std::string_view kTagEnd = "]<stdout>:";
  for (std::size_t end = line.find(kTagEnd); end != std::string::npos; end = line.find(kTagEnd)) {
    const std::size_t start = std::min(line.rfind('[', end), end);
    line.erase(start, end + kTagEnd.size() - start);
  }
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

bool is_digits(const std::string& word) {
  return word.find_first_not_of("0123456789") == std::string::npos;
}
bool is_name(const std::string& word) {
  return std::isalpha(static_cast<unsigned char>(word.front())) != 0;
}
double number_in(const std::string& word) {
  return internal::parse_quantity(word, internal::Unit::none).value_or(NAN);
}

/// The word that follows `name`, or nothing.
std::string word_after(const Words& words, std::string_view name) {
  const auto found = std::ranges::find(words, name);
  return words.end() - found > 1 ? found[1] : "";
}

struct LogRow {
  int line;
  double size_bytes, time_us;
  /// In GB/s, to two places.
  double algbw, busbw;
};

/// One run of one program.
struct LoggedTest {
  int line = 1;
  std::string program;
  /// By rank.
  std::map<std::string, std::string> hosts;
  bool has_root_column = false;
  bool counts_errors = true;
  bool has_header = false;
  std::vector<LogRow> rows;
  int wrong_rows = 0;
  int broken_rows = 0;
  std::string failure;
  std::string unusable;
};

/// size count type [redop] [root] time algbw busbw errors ...
void take_row(std::span<const std::string> words, int line, LoggedTest& test) {
  const double size_bytes = number_in(words.front());
  words = words.subspan(3);
  if (!words.empty() && is_name(words.front())) words = words.subspan(1);
  const bool has_root = test.has_header ? test.has_root_column : words.size() > 8;
  if (!words.empty() && has_root) words = words.subspan(1);
  if (size_bytes == 0) return;
  if (words.size() < 3 || !(number_in(words[0]) > 0) || std::isnan(number_in(words[1]))) {
    ++test.broken_rows;
  } else if (test.counts_errors && words.size() > 3 && number_in(words[3]) >= 1) {
    ++test.wrong_rows;
  } else {
    test.rows.push_back(
        {line, size_bytes, number_in(words[0]), number_in(words[1]), number_in(words[2])});
  }
}

bool is_type(const std::string& word) {
  return std::ranges::any_of(
      std::array{"int", "uint", "half", "float", "double", "bfloat", "f8e", "fp8"},
      [&](const char* start) { return word.starts_with(start); });
}

class LogReader {
 public:
  void take(const std::string& line, int number) {
    const Words words = words_of(line);
    const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
    if (has("starting:") && has("Collective")) {
      tests.push_back({number, word_after(words, "starting:")});
    } else if (has("nThread")) {
      if (tests.back().has_header || !tests.back().hosts.empty() || !tests.back().rows.empty())
        tests.push_back({number});
    } else if (has("Rank") && has("Pid") && has("device")) {
      take_device(words);
    } else if (has("size") && has("count") && has("algbw")) {
      if (tests.back().has_header) tests.push_back({number});
      tests.back().has_header = true;
      tests.back().has_root_column = has("root");
      tests.back().counts_errors = has("#wrong");
      if (!has("time")) tests.back().unusable = "it gives the CPU's time, not the GPU's";
    } else if (has("Test") && has("failure")) {
      if (tests.back().failure.empty()) tests.back().failure = line.substr(line.find("Test"));
    } else {
      find_row(words, number);
    }
  }

  std::vector<LoggedTest> tests{1};
  std::string gpu_name;

 private:
  void take_device(const Words& words) {
    tests.back().hosts[word_after(words, "Rank")] = word_after(words, "on");
    if (const std::string group = word_after(words, "Group"); !group.empty() && group != "0") {
      tests.back().unusable = "its ranks are split into groups that share the links";
    }
    const auto bus = std::ranges::find_if(
        words.rbegin(), words.rend(), [](const std::string& word) { return word.ends_with(']'); });
    if (bus != words.rend()) gpu_name = fmt::to_string(fmt::join(bus.base(), words.end(), " "));
  }

  void find_row(const Words& words, int number) {
    for (std::size_t i = 0; i + 2 < words.size(); ++i) {
      if (is_digits(words[i]) && is_digits(words[i + 1]) && is_type(words[i + 2])) {
        take_row(std::span(words).subspan(i), number, tests.back());
        return;
      }
    }
  }
};

/// Nodes and ranks a node, where the log lists its devices and they are spread evenly.
std::pair<int, int> layout_of(const LoggedTest& test, const std::string& place,
                              const LogFacts& facts) {
  std::map<std::string, int> ranks_by_host;
  for (const auto& [rank, host] : test.hosts) ++ranks_by_host[host];
  const int each = ranks_by_host.empty() ? 0 : ranks_by_host.begin()->second;
  const bool is_even = each > 0 && std::ranges::all_of(ranks_by_host, [&](const auto& host) {
                         return host.second == each;
                       });
  if (is_even) return {static_cast<int>(ranks_by_host.size()), each};
  if (facts.nodes && facts.ranks_per_node) return {*facts.nodes, *facts.ranks_per_node};
  internal::refuse(
      "{}: the log {}; say how it ran, as in `--nodes 2 --ranks-per-node 8`{}", place,
      each == 0 ? "does not list its devices" : "lists unequal numbers of ranks on its hosts",
      test.program.empty() && !facts.collective
          ? ", and which test it is, as in `--collective all-reduce`"
          : "");
}

/// Those that give the ratio of the log's two bandwidths.
std::vector<std::string_view> collectives_suiting(const LoggedTest& test, int ranks) {
  const LogRow fastest = std::ranges::max(test.rows, {}, &LogRow::algbw);
  std::vector<std::string_view> names;
  for (int kind = 0; kind <= static_cast<int>(Collective::send_recv); ++kind) {
    const auto collective = static_cast<Collective>(kind);
    if (std::abs((fastest.algbw * bus_factor(collective, ranks)) - fastest.busbw) < 0.02)
      names.push_back(to_string(collective));
  }
  return names;
}

Collective collective_of(const LoggedTest& test, const std::string& place, int ranks,
                         const LogFacts& facts) {
  if (!test.program.empty()) return parse_collective(test.program);
  const std::vector<std::string_view> suiting = collectives_suiting(test, ranks);
  const std::string hint =
      suiting.empty() ? ""
                      : fmt::format(" (its bus bandwidth suits {})", fmt::join(suiting, " or "));
  if (!facts.collective) {
    internal::refuse("{}: the log does not name its collective; give it with --collective{}", place,
                     hint);
  }
  if (!suiting.empty() && std::ranges::count(suiting, to_string(*facts.collective)) == 0) {
    internal::refuse("{}: it is not of {}{}; give each test's logs to a command of its own", place,
                     to_string(*facts.collective), hint);
  }
  return *facts.collective;
}

/// Empty if it has timings.
std::string why_unusable(const LoggedTest& test) {
  if (!test.unusable.empty()) return test.unusable;
  if (test.rows.empty() && !test.failure.empty())
    return "the test failed: " + internal::in_quotes(test.failure);
  if (test.rows.empty())
    return test.wrong_rows > 0 ? "its results were wrong" : "the test ends before its first timing";
  if (test.hosts.size() == 1) return "it has one rank, which sends nothing";
  try {
    if (!test.program.empty()) parse_collective(test.program);
  } catch (const InputError&) {
    return fmt::format("the model has no {}", internal::in_quotes(test.program));
  }
  return "";
}

void add_test(const LoggedTest& test, const std::string& path, const LogFacts& facts,
              TimingFile& file) {
  const std::string place = fmt::format("{}:{}", path, test.line);
  if (const std::string reason = why_unusable(test); !reason.empty()) {
    file.notes.push_back(fmt::format("{}: nothing usable, as {}", place, reason));
    return;
  }
  const auto [nodes, per_node] = layout_of(test, place, facts);
  const Collective collective = collective_of(test, place, nodes * per_node, facts);
  if (facts.collective.value_or(collective) != collective || facts.nodes.value_or(nodes) != nodes ||
      facts.ranks_per_node.value_or(per_node) != per_node) {
    file.notes.push_back(fmt::format("{}: taken as it states, {} on {} x {} ranks", place,
                                     to_string(collective), nodes, per_node));
  }
  for (const LogRow& row : test.rows) {
    file.timings.push_back(
        {.run = CollectiveRun{collective, nodes * per_node, per_node,
                              static_cast<std::int64_t>(std::min(row.size_bytes, 0x1p62))},
         .seconds = row.time_us * 1e-6,
         .place = fmt::format("{}:{}", path, row.line)});
  }
  if (test.wrong_rows + test.broken_rows > 0) {
    file.notes.push_back(
        fmt::format("{}: left out {} rows with wrong results and {} that are cut short", place,
                    test.wrong_rows, test.broken_rows));
  }
}

}  // namespace

TimingFile parse_nccl_tests_log(std::string_view text, const std::string& path,
                                const LogFacts& facts) {
  LogReader reader;
  std::istringstream lines{std::string(text)};
  int number = 0;
  for (std::string line; std::getline(lines, line);) reader.take(line, ++number);

  TimingFile file{.gpu_name = reader.gpu_name};
  for (const LoggedTest& test : reader.tests) {
    const bool has_begun =
        test.has_header || !test.program.empty() || !test.rows.empty() || !test.hosts.empty();
    if (has_begun) add_test(test, path, facts, file);
  }
  if (file.timings.empty() && file.notes.empty()) {
    file.notes.push_back(
        path +
        ": nothing usable, as it is neither nccl-tests' text nor a CSV file with a column "
        "'collective', 'q_len', or 'm' and 'k'");
  }
  return file;
}

}  // namespace twinrank::data
