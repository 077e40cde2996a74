#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace twinrank::data {

/// The out-of-place columns of one row of results.
struct LogRow {
  int line;
  std::int64_t size_bytes;
  double seconds;
  /// In GB/s. nccl-tests prints both to two decimal places.
  double algbw, busbw;
};

/// One run of one nccl-tests program. A log may hold several runs.
struct LoggedTest {
  /// The line on which the run starts.
  int line = 1;
  /// Such as "all_reduce_perf". Older logs do not name the program.
  std::string program;
  /// The host name of each rank.
  std::map<std::string, std::string> hosts;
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

/// Collects what the log's lines say. nccl_tests_log.cpp then decides which tests are usable.
/// Throws InputError for more than kMostTimings rows or tests.
NcclLog scan_nccl_tests_log(std::string_view text, const std::string& path);

}  // namespace twinrank::data
