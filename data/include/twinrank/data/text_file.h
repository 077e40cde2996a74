#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace twinrank::data {

/// For a cluster's file or a model's, and for a log.
constexpr std::size_t kMostSettingsBytes = std::size_t{4} << 20;
constexpr std::size_t kMostLogBytes = std::size_t{256} << 20;

/// UTF-8, without a byte-order mark, and with "\n" for every kind of line end. The path may be a
/// pipe's. Throws InputError.
std::string read_text(const std::filesystem::path& path, std::size_t most_bytes = kMostLogBytes);

/// A file that is there is replaced in one step, or else left as it is.
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace twinrank::data
