#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace twinrank {

/// What one operation gave on one rank.
struct OperationDigest {
  /// "matmul at moe.cpp:41"
  std::string label;
  /// Whether its results came from other ranks.
  bool communicates = false;
  /// XXH3 of their bits.
  std::uint64_t digest = 0;

  bool operator==(const OperationDigest&) const = default;
};

/// One rank's operations that have results, in program order.
using OperationDigests = std::vector<OperationDigest>;

}  // namespace twinrank
