#pragma once

#include <chrono>
#include <cstdint>

namespace twinrank {

/// Whole numbers, so that sums of times do not depend on their order.
using Picoseconds = std::chrono::duration<std::int64_t, std::pico>;

/// What the cost model expects of production kernels and NCCL on a cluster. It is not measured.
struct Prediction {
  /// Until the last rank is done.
  Picoseconds time{};
  /// The lowest of the ranks that finish last.
  int slowest_rank = 0;
  /// How long that rank computes. For the rest of `time` it waits for communication.
  Picoseconds compute_time{};
  /// On the rank that holds the most, inputs included.
  std::int64_t peak_memory_bytes = 0;
  /// Summed over all ranks.
  double nvlink_traffic_bytes = 0;
  double network_traffic_bytes = 0;

  bool operator==(const Prediction&) const = default;
};

}  // namespace twinrank
