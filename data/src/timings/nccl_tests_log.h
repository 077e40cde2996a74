#pragma once

#include <string>
#include <string_view>

#include "twinrank/data/timings.h"

namespace twinrank::data {

/// The out-of-place times of every test in nccl-tests' text or JSON output. Throws InputError if
/// neither the log nor `facts` gives a test's collective, node count and ranks per node.
TimingFile parse_nccl_tests_log(std::string_view text, const std::string& path,
                                const LogFacts& facts);

}  // namespace twinrank::data
