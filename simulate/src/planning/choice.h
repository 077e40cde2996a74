#pragma once

// What both kinds of plan share: their options, and the choice among their candidates.

#include <functional>

#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// Throws InputError.
void check_options(const PlanOptions& options);

/// What a GPU has for the job.
double room_bytes(const PlanOptions& options, std::size_t offer);

/// Calls `work` with 0 to `count` - 1 on the options' threads, and reports the progress.
void work_through(std::size_t count, const PlanOptions& options,
                  const std::function<void(std::size_t)>& work);

/// Ways to look at a candidate again.
struct SecondLook {
  std::function<double(const Candidate&, const Cluster&)> seconds_on;
  std::function<Timeline(const Candidate&)> timeline_of;
};

/// A candidate, with what else the choice weighs.
struct WeighedCandidate {
  Candidate candidate;
  /// Multiplies its time and its cost in comparisons, where its prediction extrapolates.
  double doubt_factor = 1;
  /// As `CallTime::extrapolated_seconds`, over the step's time, and at most 1.
  double extrapolated_share = 0;
  /// The longest step that it may take.
  double budget_seconds = kUnlimited;
  /// What checkpoints and failures multiply the time and the cost of its steps by.
  double slowdown = 1;
};

/// Judges and orders the candidates, copies them into the plan, and fills in the plan's answers.
/// Each answer must have a candidate.
void choose(std::vector<WeighedCandidate>& candidates, const PlanOptions& options,
            const SecondLook& look, Plan& plan);

/// A sentence on the error of the cluster's fitted kernels and collectives.
std::string kernel_accuracy(const Cluster& cluster);

}  // namespace twinrank::simulate
