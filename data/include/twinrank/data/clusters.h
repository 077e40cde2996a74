#pragma once

// Cluster descriptions: the built-in presets and TOML files. docs/clusters.md lists the keys.

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "twinrank/core/cluster.h"

namespace twinrank::data {

/// The built-in clusters, such as dgx-h100.
std::span<const Cluster> cluster_presets();

/// The preset of that name. Throws InputError if there is none.
const Cluster& find_cluster(std::string_view name);

/// Loads a preset by name, or a TOML file by path. Throws InputError, with the file's line number.
Cluster load_cluster(const std::string& name_or_path);

/// The cluster as a TOML file, with every value, where the value comes from (a data sheet, a fit or
/// an assumption), and a comment that explains its key.
std::string cluster_text(const Cluster& cluster);

/// Writes `cluster_text`. An existing file is replaced atomically, and survives a failed write.
void write_cluster(const std::filesystem::path& path, const Cluster& cluster);

}  // namespace twinrank::data
