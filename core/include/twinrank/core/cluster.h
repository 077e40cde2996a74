#pragma once

#include <cstdint>
#include <string>

#include "twinrank/core/prediction.h"

namespace twinrank {

/// Rates are the data sheet's peaks, and efficiencies the share of them that large kernels reach.
struct Gpu {
  std::string name;
  /// Dense bfloat16 and float16 matrix products.
  double tensor_flops_per_second = 0;
  double float32_flops_per_second = 0;
  double memory_bytes_per_second = 0;
  std::int64_t memory_bytes = 0;
  double compute_efficiency = 1;
  double memory_efficiency = 1;
  Picoseconds launch_time{};
  /// What stopping for a read costs, beside the copy.
  Picoseconds host_read_latency{};
  double host_bytes_per_second = 0;
};

/// One GPU's connection to a tier of the network, in each direction.
struct Link {
  Picoseconds latency{};
  double bytes_per_second = 0;
  double efficiency = 1;
};

/// As many GPUs as a run has ranks. Consecutive ranks fill one NVLink domain after another.
struct Cluster {
  std::string name;
  Gpu gpu;
  /// A node's GPUs, or a rack's where NVLink spans one.
  int gpus_per_nvlink_domain = 1;
  Link nvlink;
  Link network;
};

}  // namespace twinrank
