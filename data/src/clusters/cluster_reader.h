#pragma once

#include <span>
#include <string>
#include <string_view>

#include "twinrank/core/cluster.h"

namespace twinrank::data {

constexpr int kClusterFileVersion = 1;

/// `path` names it in messages, and gives the cluster its name unless the text does.
Cluster parse_cluster(std::string_view text, const std::string& path,
                      std::span<const Cluster> bases);

}  // namespace twinrank::data
