#pragma once

// The JSON and TOML libraries build, copy and free nested values recursively, so a deeply nested
// file would overflow the stack. These checks run before parsing. Both throw InputError, with the
// line.

#include <string>
#include <string_view>

namespace twinrank::data {

constexpr int kMostNesting = 64;

void require_shallow_json(std::string_view text, const std::string& path);

/// The length of the JSON string or comment that `text` starts with, or 1 if it starts with
/// neither.
std::size_t json_token_length(std::string_view text);

/// Each dot in a key, as in `a.b.c = 1`, also counts as a level.
void require_shallow_toml(std::string_view text, const std::string& path);

}  // namespace twinrank::data
