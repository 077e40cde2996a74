#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "timings/nccl_tests_lines.h"

namespace twinrank::data {

/// The limit on a JSON file, which is parsed whole and then takes many times its size.
constexpr std::size_t kMostNcclJsonBytes = 32 << 20;

/// Whether the text has, anywhere, a key that is particular to nccl-tests' JSON.
bool has_nccl_json_keys(std::string_view text);

/// Whether the text is meant as the file that nccl-tests writes with `-J`, even if it is cut short.
bool is_nccl_tests_json(std::string_view text);

/// Collects what that file says, as one test. Throws InputError if the file is too large, is not
/// valid JSON, or has a value of the wrong kind.
NcclLog scan_nccl_tests_json(std::string_view text, const std::string& path);

}  // namespace twinrank::data
