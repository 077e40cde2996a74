#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "twinrank/data/timings.h"

namespace twinrank::data {

struct RoutingLogWithRanks {
  RoutingLog log;
  /// The rank that the file gives for each row of the counts.
  std::vector<std::int64_t> ranks;
};

RoutingLogWithRanks read_routing_with_ranks(const std::filesystem::path& path);

}  // namespace twinrank::data
