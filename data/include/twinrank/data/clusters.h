#pragma once

#include <span>
#include <string_view>

#include "twinrank/core/cluster.h"

namespace twinrank::data {

std::span<const Cluster> cluster_presets();

/// Throws InputError for a name that is no preset's.
const Cluster& find_cluster(std::string_view name);

}  // namespace twinrank::data
