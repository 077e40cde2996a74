#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace twinrank::data {

/// A larger size comes from a garbled log, and might not fit in int64.
constexpr std::int64_t kMostLoggedBytes = std::int64_t{1} << 62;

/// Reasons why none of a test's timings can be used.
constexpr const char* kSplitIntoGroups = "the ranks are split into groups that share the links";
constexpr const char* kGivesCpuTime = "the log gives CPU time, not GPU time";

/// The out-of-place columns of one row of results.
struct LogRow {
  /// The row's line, or in JSON its index, as in "results[3]".
  std::string position;
  std::int64_t size_bytes;
  double seconds;
  /// In GB/s. The text output rounds both.
  double algbw, busbw;
};

/// One run of one nccl-tests program. A log may hold several runs.
struct LoggedTest {
  /// Hosts are numbered as they first appear.
  int host_number(const std::string& name) {
    return host_numbers.emplace(name, host_numbers.size()).first->second;
  }

  /// The line on which the run starts.
  int line = 1;
  /// Such as "all_reduce_perf" or "all_reduce_perf_mpi". Older logs do not name the program.
  std::string program;
  /// The host number of each rank that the log lists.
  std::map<int, int> hosts;
  std::map<std::string, int> host_numbers;
  /// Whether a line such as "..." comes between the last device and the table.
  bool has_ellipsis = false;
  bool has_root_column = false;
  /// Newer logs have a "#wrong" column with a count. Older logs have an "error" column instead,
  /// whose values do not say whether the results were wrong.
  bool has_wrong_column = true;
  bool has_header = false;
  std::vector<LogRow> rows;
  /// The numbers of rows that were skipped.
  int wrong_rows = 0;
  int truncated_rows = 0;
  /// The first failure message that the run printed, if any.
  std::string failure;
  /// Why none of the run's timings can be used, or empty if the lines gave no such reason.
  std::string unusable_reason;
};

struct NcclLog {
  /// Lines belong to the last test, so there is always at least one, which may be empty.
  std::vector<LoggedTest> tests{1};
  std::string gpu_name;
};

/// The row whose busbw / algbw is the most precise. The test must have rows.
const LogRow& fastest_row(const LoggedTest& test);

/// In GB/s: how far the printed busbw can be from the printed algbw times their true ratio.
double busbw_tolerance(const LogRow& row);

/// Collects what the log's lines say. nccl_tests_log.cpp then decides which tests are usable.
/// Throws InputError for more than kMostTimings rows or tests.
NcclLog scan_nccl_tests_log(std::string_view text, const std::string& path);

}  // namespace twinrank::data
