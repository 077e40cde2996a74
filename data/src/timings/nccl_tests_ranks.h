#pragma once

#include <string>

#include "timings/nccl_tests_lines.h"
#include "twinrank/data/timings.h"

namespace twinrank::data {

struct LoggedRanks {
  int nodes = 0;
  int per_node = 0;
  /// What the user should know about how these were found, or empty.
  std::string note;
};

/// How a test that has rows was launched. A whole list of devices decides. Otherwise `facts` do,
/// and without them, an excerpt that only one launch fits. Throws InputError in any other case.
LoggedRanks ranks_of(const LoggedTest& test, const std::string& place, const LogFacts& facts);

}  // namespace twinrank::data
