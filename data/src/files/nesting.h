#pragma once

// Parsers build, copy and free nested values by recursion, so depth is checked before they start.
// Each of these throws InputError, with the line.

#include <string>
#include <string_view>

namespace twinrank::data {

constexpr int kMostNesting = 64;

void require_shallow_json(std::string_view text, const std::string& path);

/// Each dot of a key is a level too.
void require_shallow_toml(std::string_view text, const std::string& path);

}  // namespace twinrank::data
