#pragma once

#include <span>
#include <string>
#include <string_view>

#include "twinrank/core/cluster.h"

namespace twinrank::data {

constexpr int kClusterFileVersion = 1;

/// Parses a cluster file. `path` appears in error messages, and its stem is the cluster's name
/// unless the file has a `name` key. `bases` are the presets that the file's `base` key may name.
Cluster parse_cluster(std::string_view text, const std::string& path,
                      std::span<const Cluster> bases);

}  // namespace twinrank::data
