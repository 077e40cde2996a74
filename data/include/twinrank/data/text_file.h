#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace twinrank::data {

/// The size limit for a cluster file or a model's config.json.
constexpr std::size_t kMostSettingsBytes = std::size_t{4} << 20;
/// The size limit for a file of timings or a routing log.
constexpr std::size_t kMostLogBytes = std::size_t{256} << 20;

/// Reads a text file or a pipe. A UTF-8 byte-order mark is removed, and every kind of line end
/// becomes "\n". Throws InputError if the file is unreadable, binary or longer than `most_bytes`.
std::string read_text(const std::filesystem::path& path, std::size_t most_bytes = kMostLogBytes);

/// An existing file is replaced atomically, and survives a failed write.
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace twinrank::data
