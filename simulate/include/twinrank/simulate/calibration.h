#pragma once

// Predicting the time of one collective, GEMM or attention kernel, and fitting clusters' constants
// to measurements of such operations. accuracy.h builds cross-validation and reports on top.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

struct RunPrediction {
  double seconds = 0;
  /// For a collective, the algorithm and protocol that NCCL would choose, such as "ring LL128".
  std::string method;
  /// The ways in which the operation lies outside the range that the cluster was calibrated on.
  std::vector<std::string> extrapolations;
};

/// Predicts the operation on an otherwise idle cluster. Throws InputError if the operation does not
/// fit the cluster, for example by having more ranks per node than a node has GPUs.
RunPrediction predict(const Run& run, const Cluster& cluster);

/// Predicts the collective at each of `sizes_bytes`, ignoring `run.size_bytes`. This is faster than
/// calling `predict` for each size, because the ranks are placed on the network only once.
std::vector<RunPrediction> predict_sizes(CollectiveRun run,
                                         std::span<const std::int64_t> sizes_bytes,
                                         const Cluster& cluster);

/// A cluster, with the timings that were measured on that cluster. There may be none.
struct Measured {
  Cluster cluster;
  std::vector<Timing> timings;
};

/// Fits all the clusters jointly, starting from their present constants, and returns the fitted
/// clusters in the same order. Clusters with the same GPU architecture or network fabric share
/// evidence. A constant that affects no timing keeps its value, and outliers get little weight.
/// Throws InputError.
std::vector<Cluster> calibrate(std::span<const Measured> clusters);

/// Resets every fitted constant to its prior, and forgets which collectives were measured.
Cluster without_calibration(Cluster cluster);

}  // namespace twinrank::simulate
