#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "twinrank/core/cluster.h"

namespace twinrank::data {

std::span<const Cluster> cluster_presets();

/// Throws InputError for a name that is no preset's.
const Cluster& find_cluster(std::string_view name);

/// A preset, or else a TOML file. Throws InputError, with the line.
Cluster load_cluster(const std::string& name_or_path);

/// As a TOML file has it, with every figure and its source.
std::string cluster_text(const Cluster& cluster);

/// A file that is there is replaced in one step, or else left as it is.
void write_cluster(const std::filesystem::path& path, const Cluster& cluster);

}  // namespace twinrank::data
