#pragma once

#include <string>
#include <string_view>

#include "twinrank/data/timings.h"

namespace twinrank::data {

/// The out-of-place times of every test in an nccl-tests log. Throws InputError if neither the log
/// nor `facts` gives a test's collective, node count and ranks per node.
TimingFile parse_nccl_tests_log(std::string_view text, const std::string& path,
                                const LogFacts& facts);

}  // namespace twinrank::data
