#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace twinrank::data {

struct LogRow {
  int line;
  std::int64_t size_bytes;
  double seconds;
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

struct NcclLog {
  /// Some may be empty.
  std::vector<LoggedTest> tests{1};
  std::string gpu_name;
};

/// What its lines say, before any of it is judged. Throws InputError for too many timings.
NcclLog scan_nccl_tests_log(std::string_view text, const std::string& path);

}  // namespace twinrank::data
