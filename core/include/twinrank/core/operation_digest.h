#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace twinrank {

/// A hash of one operation's results on one rank. Comparing two runs' digests finds the first
/// operation at which the runs differ.
struct OperationDigest {
  /// The operation and its call site: "matmul at moe.cpp:41".
  std::string label;
  /// Whether the operation is a collective or an exchange, whose results come from other ranks.
  bool communicates = false;
  /// The XXH3 hash of the results' bytes.
  std::uint64_t digest = 0;

  bool operator==(const OperationDigest&) const = default;
};

/// The digests of one rank's operations, in program order. Operations without results are left out.
using OperationDigests = std::vector<OperationDigest>;

}  // namespace twinrank
