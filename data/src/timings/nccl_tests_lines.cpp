// Launchers put prefixes before and inside lines, and NCCL and its plug-ins print between them. So
// each line is searched for what it holds, and any other is passed over.

#include "timings/nccl_tests_lines.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <iterator>
#include <span>
#include <sstream>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"
#include "twinrank/data/timings.h"

namespace twinrank::data {
namespace {

/// A longer line is some other program's.
constexpr std::size_t kLongestLogLine = 16 << 10;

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

/// size count type [redop] [root] time algbw busbw errors ...
void take_row(std::span<const std::string> words, int line, LoggedTest& test) {
  const double size_bytes = number_in(words.front());
  words = words.subspan(3);
  if (!words.empty() && is_name(words.front())) words = words.subspan(1);
  const bool has_root = test.has_header ? test.has_root_column : words.size() > 8;
  if (!words.empty() && has_root) words = words.subspan(1);
  if (size_bytes == 0) return;
  const double seconds = words.size() < 3 ? NAN : number_in(words[0]) * 1e-6;
  const bool is_whole = seconds > 0 && size_bytes < 0x1p62 && !std::isnan(number_in(words[1]));
  if (!is_whole) {
    ++test.broken_rows;
  } else if (test.counts_errors && words.size() > 3 && number_in(words[3]) >= 1) {
    ++test.wrong_rows;
  } else {
    test.rows.push_back({line, static_cast<std::int64_t>(size_bytes), seconds, number_in(words[1]),
                         number_in(words[2])});
  }
}

bool is_type(const std::string& word) {
  return std::ranges::any_of(
      std::array{"int", "uint", "half", "float", "double", "bfloat", "f8e", "fp8"},
      [&](const char* start) { return word.starts_with(start); });
}

bool find_row(const Words& words, int line, LoggedTest& test) {
  for (std::size_t i = 0; i + 2 < words.size(); ++i) {
    if (is_digits(words[i]) && is_digits(words[i + 1]) && is_type(words[i + 2])) {
      take_row(std::span(words).subspan(i), line, test);
      return true;
    }
  }
  return false;
}

void take_device(const Words& words, NcclLog& log) {
  log.tests.back().hosts[word_after(words, "Rank")] = word_after(words, "on");
  if (const std::string group = word_after(words, "Group"); !group.empty() && group != "0") {
    log.tests.back().unusable = "its ranks are split into groups that share the links";
  }
  const auto bus = std::ranges::find_if(
      words.rbegin(), words.rend(), [](const std::string& word) { return word.ends_with(']'); });
  if (bus != words.rend()) log.gpu_name = fmt::to_string(fmt::join(bus.base(), words.end(), " "));
}

/// Whether the line says something of a test as a whole.
bool take_heading(const Words& words, int line, NcclLog& log) {
  const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
  std::vector<LoggedTest>& tests = log.tests;
  if (has("starting:") && has("Collective")) {
    tests.push_back({line, word_after(words, "starting:")});
  } else if (has("nThread")) {
    if (tests.back().has_header || !tests.back().hosts.empty() || !tests.back().rows.empty())
      tests.push_back({line});
  } else if (has("Rank") && has("Pid") && has("device")) {
    take_device(words, log);
  } else if (has("size") && has("count") && has("algbw")) {
    if (tests.back().has_header) tests.push_back({line});
    tests.back().has_header = true;
    tests.back().has_root_column = has("root");
    tests.back().counts_errors = has("#wrong");
    if (!has("time")) tests.back().unusable = "it gives the CPU's time, not the GPU's";
  } else if (has("Test") && has("failure")) {
    if (!tests.back().failure.empty()) return true;
    tests.back().failure =
        fmt::to_string(fmt::join(std::ranges::find(words, "Test"), words.end(), " "));
  } else {
    return false;
  }
  return true;
}

}  // namespace

NcclLog scan_nccl_tests_log(std::string_view text, const std::string& path) {
  NcclLog log;
  std::size_t timings = 0;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.size() > kLongestLogLine) continue;
    const Words words = words_of(std::string(line));
    if (!take_heading(words, number, log) && find_row(words, number, log.tests.back())) ++timings;
    if (std::max(timings, log.tests.size()) > kMostTimings) {
      internal::refuse("{}:{}: it has more than {} timings or tests; keep fewer", path, number,
                       kMostTimings);
    }
  }
  return log;
}

}  // namespace twinrank::data
