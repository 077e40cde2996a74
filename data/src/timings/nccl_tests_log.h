#pragma once

#include <string>
#include <string_view>

#include "twinrank/data/timings.h"

namespace twinrank::data {

/// The out-of-place times of every test in it. Throws InputError for what it must know and is not
/// told.
TimingFile parse_nccl_tests_log(std::string_view text, const std::string& path,
                                const LogFacts& facts);

}  // namespace twinrank::data
