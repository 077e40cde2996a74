#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "cost/usage.h"

namespace twinrank::simulate {

/// What the simulated ranks have sent, for the report.
struct TrafficTotals {
  TierBytes bytes;
  Usage usage;
  /// NCCL's algorithm and protocol, such as "ring LL128", for each call site of a collective.
  std::map<std::uint32_t, std::string> methods;
};

}  // namespace twinrank::simulate
