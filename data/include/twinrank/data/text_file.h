#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace twinrank::data {

/// UTF-8, without a byte-order mark. Throws InputError.
std::string read_text(const std::filesystem::path& path);

/// A file that is there is replaced in one step, or else left as it is.
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace twinrank::data
