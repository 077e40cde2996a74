#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/operation_digest.h"
#include "twinrank/core/prediction.h"

namespace twinrank {

/// The measured time of a run on GPUs.
struct Measurement {
  /// Starts with the inputs in device memory, and ends when the last device has its outputs.
  std::chrono::duration<double> time{};
  int device_count = 0;
  /// The GPU's name, as the driver reports it.
  std::string device_name;
  /// The run's shapes and the results of its `read` calls. Pass this to an estimate to compare the
  /// predicted time with the measured time.
  Workload workload;
};

struct Results {
  /// The output tensors of each rank, by name.
  std::vector<Arrays> outputs;
  /// The predicted time and memory. Present if the back end was given a cluster.
  std::optional<Prediction> prediction;
  /// Present if the back end was asked to time the run.
  std::optional<Measurement> measurement;
  /// A hash of every operation's results, for each rank. Empty unless the back end was asked for
  /// digests.
  std::vector<OperationDigests> operations;
};

/// Runs algorithms and computes their values: the CPU simulator, or GPUs. All back ends give the
/// same bits.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws InputError for inputs that the algorithm's checks refuse, and Fault for a bug in the
  /// algorithm itself, such as a deadlock.
  virtual Results run(const Algorithm& algorithm, const Problem& problem) const = 0;
};

}  // namespace twinrank
