// Scans nccl-tests' output line by line. Launchers put prefixes before and even inside lines, and
// NCCL and its plug-ins print their own lines in between. So the scanner looks for known words
// anywhere in a line, and skips lines that have none.

#include "timings/nccl_tests_lines.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <iterator>
#include <span>
#include <sstream>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"
#include "twinrank/data/timings.h"

namespace twinrank::data {
namespace {

/// nccl-tests prints no line nearly this long, so a longer line is skipped.
constexpr std::size_t kMaxLogLineBytes = 16 << 10;

using Words = std::vector<std::string>;

/// Splits a line at white space, after removing Open MPI's tags, such as "[1,0]<stdout>:". A tag
/// can land in the middle of a word.
Words words_of(std::string line) {
  constexpr std::string_view kTagEnd = "]<stdout>:";
  for (std::size_t end = line.find(kTagEnd); end != std::string::npos; end = line.find(kTagEnd)) {
    const std::size_t start = std::min(line.rfind('[', end), end);
    line.erase(start, end + kTagEnd.size() - start);
  }
  // A table that was copied from a web page has no-break spaces.
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  for (std::size_t at = 0; (at = line.find(kNoBreakSpace, at)) != std::string::npos;) {
    line.replace(at, kNoBreakSpace.size(), "  ");
  }
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

bool is_digits(const std::string& word) {
  return word.find_first_not_of("0123456789") == std::string::npos;
}
bool starts_with_letter(const std::string& word) {
  return std::isalpha(static_cast<unsigned char>(word.front())) != 0;
}
/// NaN if the word is not a number, such as "N/A".
double number_in(const std::string& word) {
  return internal::parse_quantity(word, internal::Unit::none).value_or(NAN);
}

/// The word that follows `name`, or "" if there is none.
std::string word_after(const Words& words, std::string_view name) {
  const auto found = std::ranges::find(words, name);
  return words.end() - found > 1 ? found[1] : "";
}

/// Reads a row of results, whose columns are:
///   size count type [redop] [root] time algbw busbw errors, and the last four again for in-place.
void read_result_row(std::span<const std::string> words, int line, LoggedTest& test) {
  const double size_bytes = number_in(words.front());
  // Skip size, count and type, and then redop and root if the row has them.
  words = words.subspan(3);
  if (!words.empty() && starts_with_letter(words.front())) words = words.subspan(1);
  // Without a header, a root column shows as a ninth word beside the two groups of four.
  const bool has_root = test.has_header ? test.has_root_column : words.size() > 8;
  if (!words.empty() && has_root) words = words.subspan(1);
  if (size_bytes == 0) return;
  // The words now start with time (in us), algbw, busbw and errors.
  const double seconds = words.size() < 3 ? NAN : number_in(words[0]) * 1e-6;
  const bool is_complete = seconds > 0 && size_bytes < static_cast<double>(kMostLoggedBytes) &&
                           !std::isnan(number_in(words[1]));
  if (!is_complete) {
    ++test.truncated_rows;
  } else if (test.has_wrong_column && words.size() > 3 && number_in(words[3]) >= 1) {
    ++test.wrong_rows;
  } else {
    test.rows.push_back({.position = std::to_string(line),
                         .size_bytes = static_cast<std::int64_t>(size_bytes),
                         .seconds = seconds,
                         .algbw = number_in(words[1]),
                         .busbw = number_in(words[2])});
  }
}

/// Whether the word is one of nccl-tests' type names. The type only marks a row of results: timings
/// are taken by their size in bytes, whatever the type.
bool is_nccl_type_name(const std::string& word) {
  return std::ranges::any_of(
      std::array{"int", "uint", "half", "float", "double", "bfloat", "f8e", "fp8"},
      [&](const char* start) { return word.starts_with(start); });
}

/// Looks for `size count type` after any launcher's prefix. Returns whether the line is such a row.
bool find_result_row(const Words& words, int line, LoggedTest& test) {
  for (std::size_t i = 0; i + 2 < words.size(); ++i) {
    if (is_digits(words[i]) && is_digits(words[i + 1]) && is_nccl_type_name(words[i + 2])) {
      read_result_row(std::span(words).subspan(i), line, test);
      return true;
    }
  }
  return false;
}

/// Reads a line such as: # Rank 0 Group 0 Pid 1 on HOST device 0 [0000:1b:00] NVIDIA H100
void read_device_line(const Words& words, NcclLog& log) {
  LoggedTest& test = log.tests.back();
  // A garbled rank is left out, which leaves a gap in the list.
  if (const double rank = number_in(word_after(words, "Rank")); rank >= 0 && rank < kMaxWorldSize) {
    test.hosts[static_cast<int>(rank)] = test.host_number(word_after(words, "on"));
    test.has_ellipsis = false;
  }
  if (const std::string group = word_after(words, "Group"); !group.empty() && group != "0") {
    test.unusable_reason = kSplitIntoGroups;
  }
  // The GPU's name is everything after the PCI bus ID, which is the last word in brackets.
  const auto bus_id = std::ranges::find_if(
      words.rbegin(), words.rend(), [](const std::string& word) { return word.ends_with(']'); });
  if (bus_id != words.rend())
    log.gpu_name = fmt::to_string(fmt::join(bus_id.base(), words.end(), " "));
}

/// Whether the line is only a mark for lines that were left out, such as "..." or "# [...]".
bool is_ellipsis(const Words& words) {
  std::string marks = fmt::to_string(fmt::join(words, ""));
  std::erase_if(
      marks, [](char mark) { return std::string_view("#[]()<>").find(mark) != std::string::npos; });
  return marks == "\u2026" ||
         (marks.size() > 1 && marks.find_first_not_of('.') == std::string::npos);
}

/// Reads a line that describes a whole test, and returns false for any other line. Depending on the
/// version of nccl-tests, a test starts with its name, with "nThread" or with the column headers.
bool read_heading(const Words& words, int line, NcclLog& log) {
  const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
  std::vector<LoggedTest>& tests = log.tests;
  if (has("starting:") && has("Collective")) {
    tests.push_back({.line = line, .program = word_after(words, "starting:")});
  } else if (has("nThread")) {
    if (tests.back().has_header || !tests.back().hosts.empty() || !tests.back().rows.empty())
      tests.push_back({.line = line});
  } else if (has("Rank") && has("Pid") && has("device")) {
    read_device_line(words, log);
  } else if (has("size") && has("count") && has("algbw")) {
    if (tests.back().has_header) tests.push_back({.line = line});
    tests.back().has_header = true;
    tests.back().has_root_column = has("root");
    tests.back().has_wrong_column = has("#wrong");
    if (!has("time")) tests.back().unusable_reason = kGivesCpuTime;
  } else if (has("Test") && has("failure")) {
    if (!tests.back().failure.empty()) return true;
    tests.back().failure =
        fmt::to_string(fmt::join(std::ranges::find(words, "Test"), words.end(), " "));
  } else if (!tests.back().has_header && tests.back().rows.empty() && is_ellipsis(words)) {
    tests.back().has_ellipsis = true;
  } else {
    return false;
  }
  return true;
}

}  // namespace

const LogRow& fastest_row(const LoggedTest& test) {
  return *std::ranges::max_element(test.rows, {}, &LogRow::algbw);
}

// Each figure is off by up to 0.005, and the ratio is below 2, so the error is below 0.015. From
// 1,000 GB/s, nccl-tests prints one decimal place fewer.
double busbw_tolerance(const LogRow& row) {
  return std::max(row.algbw, row.busbw) < 1000 ? 0.02 : 0.2;
}

NcclLog scan_nccl_tests_log(std::string_view text, const std::string& path) {
  NcclLog log;
  std::size_t timings = 0;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.size() > kMaxLogLineBytes) continue;
    const Words words = words_of(std::string(line));
    if (!read_heading(words, number, log) && find_result_row(words, number, log.tests.back()))
      ++timings;
    if (std::max(timings, log.tests.size()) > kMostTimings) {
      internal::refuse(
          "{}:{}: the log has more than {} timings or tests; split the log or shorten it", path,
          number, kMostTimings);
    }
  }
  return log;
}

}  // namespace twinrank::data
