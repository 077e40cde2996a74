#pragma once

// The flags that choose between the CPU simulator and real GPUs, and configure that back end.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "twinrank/core/backend.h"
#include "twinrank/core/cluster.h"

namespace twinrank::apps {

/// Appends the flags that `backend_from` reads.
std::vector<Flag> with_backend_flags(std::vector<Flag> flags);

struct ChosenBackend {
  /// "sim" or "cuda".
  std::string name;
  std::unique_ptr<Backend> backend;
  /// In a multi-process run every process gets every rank's outputs, but only the first process
  /// prints a report and writes files.
  bool is_first_process = true;
};

/// What a command needs from a back end besides the outputs.
struct BackendNeeds {
  /// If given, the simulator also predicts the run's time on this cluster.
  std::optional<Cluster> cluster;
  /// Whether a run on GPUs is timed even without --timed-runs.
  bool is_timed = false;
  /// The simulator calls this with the fraction of the run that is done.
  std::function<void(double)> progress;
};

ChosenBackend backend_from(const Arguments& arguments, const BackendNeeds& needs = {});

/// What every process but the first returns. The status is always success, because a launcher such
/// as mpirun kills the whole job when any process fails, perhaps before the first has printed.
inline Report empty_report() { return {.json = nullptr}; }

}  // namespace twinrank::apps
