#pragma once

// From a step to a whole run, with its checkpoints and the work that failures lose.

#include <optional>

#include "planning/training_settings.h"

namespace twinrank::simulate {

/// An MTBF up to this long is that of the whole job. No single GPU fails so often.
constexpr double kLongestJobMtbfSeconds = 30 * 86'400;

/// Failures come at random. Each loses the work since the last checkpoint, and costs a restart.
struct Interruptions {
  Interruptions(const TrainingSettings& settings, int gpus);

  double job_mtbf_seconds = kUnlimited;
  /// The training between two checkpoints that makes the run shortest.
  double checkpoint_interval_seconds = kUnlimited;
  /// The run's expected time, over the time of its steps.
  double slowdown = 1;
};

struct WholeRun {
  double steps = 0;
  /// The expected time, and the parts of it that are not steps that count.
  double seconds = 0;
  double checkpoint_seconds = 0;
  double lost_seconds = 0;
  double failures = 0;
  double gpu_hours = 0;
  std::optional<double> cost;
};

/// Absent unless the settings have `total_tokens`.
std::optional<WholeRun> whole_run_of(const TrainingSettings& settings, std::int64_t tokens_per_step,
                                     const Candidate& candidate);

/// The longest step that meets both the budget and the deadline on this many GPUs.
double step_budget_seconds(const TrainingSettings& settings, const PlanOptions& options,
                           std::int64_t tokens_per_step, int gpus);

}  // namespace twinrank::simulate
