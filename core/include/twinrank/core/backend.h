#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/operation_digest.h"
#include "twinrank/core/prediction.h"

namespace twinrank {

/// How long a run took on the devices that ran it.
struct Measurement {
  /// From inputs in device memory to outputs there, on the last device to finish.
  std::chrono::duration<double> time{};
  int device_count = 0;
  /// As the driver gives it.
  std::string device_name;
  /// The run by its sizes and by what it read, from which its time can also be predicted.
  Workload workload;
};

struct Results {
  /// One entry a rank.
  std::vector<Arrays> outputs;
  /// Present where the back end was given a cluster.
  std::optional<Prediction> prediction;
  /// Present where the back end was asked to time the run.
  std::optional<Measurement> measurement;
  /// One entry a rank, where the back end was asked for digests.
  std::vector<OperationDigests> operations;
};

/// Something that runs descriptions. All back ends give the same bits.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws InputError for a problem that the algorithm refuses, and Fault for a mistake in its
  /// description.
  virtual Results run(const Algorithm& algorithm, const Problem& problem) const = 0;
};

}  // namespace twinrank
