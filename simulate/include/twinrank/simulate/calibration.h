#pragma once

// Predicting single operations, and fitting clusters to their measured times.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

struct RunPrediction {
  double seconds = 0;
  /// For a collective, what NCCL would choose, such as "ring LL128".
  std::string method;
  std::vector<std::string> extrapolations;
};

/// With nothing else running. Throws InputError for a run that the cluster cannot hold.
RunPrediction predict(const Run& run, const Cluster& cluster);

/// The same with each of those sizes in place of the run's own. It lays the group out only once.
std::vector<RunPrediction> predict_sizes(CollectiveRun run,
                                         std::span<const std::int64_t> sizes_bytes,
                                         const Cluster& cluster);

/// A cluster, and what was measured on it, if anything.
struct Measured {
  Cluster cluster;
  std::vector<Timing> timings;
};

/// Fits all the clusters together, starting from their present constants, and returns them in
/// order. Clusters of one GPU architecture, or one fabric, learn from each other's timings. A
/// constant that no timing bears on is left as it is. Outliers count for little. Throws InputError.
std::vector<Cluster> calibrate(std::span<const Measured> clusters);

/// With every fitted constant back at what is assumed before any measurement.
Cluster without_calibration(Cluster cluster);

}  // namespace twinrank::simulate
