#include "planning/whole_run.h"

#include <algorithm>
#include <cmath>

namespace twinrank::simulate {
namespace {

double steps_of(const TrainingSettings& settings, std::int64_t tokens_per_step) {
  return std::ceil(settings.total_tokens.value_or(0) / static_cast<double>(tokens_per_step));
}

}  // namespace

// With failures at the mean interval M, a checkpoint of C and a restart of R, training for T and
// saving it takes M e^(R/M) (e^((T + C)/M) - 1) on average. The interval is Daly's series for the T
// at which that is least for each second of training.
Interruptions::Interruptions(const TrainingSettings& settings, int gpus) {
  if (!settings.mtbf_seconds) return;
  const double given = *settings.mtbf_seconds;
  const double mtbf = given <= kLongestJobMtbfSeconds ? given : given / gpus;
  const double pause = settings.checkpoint_seconds;
  const double root = std::sqrt(pause / (2 * mtbf));
  const double interval =
      root >= 1 ? mtbf : (2 * mtbf * root * (1 + (root / 3) + (root * root / 9))) - pause;
  job_mtbf_seconds = mtbf;
  checkpoint_interval_seconds = interval;
  // A job that fails faster than it restarts never ends. The limit keeps its figures finite.
  constexpr double kMostSlowdown = 1e12;
  slowdown = std::min(kMostSlowdown, mtbf * std::exp(settings.restart_seconds / mtbf) *
                                         std::expm1((interval + pause) / mtbf) / interval);
}

std::optional<WholeRun> whole_run_of(const TrainingSettings& settings, std::int64_t tokens_per_step,
                                     const Candidate& candidate) {
  if (!settings.total_tokens) return std::nullopt;
  const Interruptions interruptions(settings, candidate.gpus);
  WholeRun run{.steps = steps_of(settings, tokens_per_step)};
  const double training_seconds = run.steps * candidate.seconds;
  run.seconds = training_seconds * interruptions.slowdown;
  run.checkpoint_seconds =
      settings.checkpoint_seconds * training_seconds / interruptions.checkpoint_interval_seconds;
  run.lost_seconds = run.seconds - training_seconds - run.checkpoint_seconds;
  run.failures = run.seconds / interruptions.job_mtbf_seconds;
  run.gpu_hours = run.seconds * candidate.gpus / 3600;
  if (candidate.cost_per_step)
    run.cost = *candidate.cost_per_step * run.steps * interruptions.slowdown;
  return run;
}

double step_budget_seconds(const TrainingSettings& settings, const PlanOptions& options,
                           std::int64_t tokens_per_step, int gpus) {
  const double budget = options.budget_seconds.value_or(kUnlimited);
  if (!settings.deadline_seconds) return budget;
  return std::min(budget, *settings.deadline_seconds / steps_of(settings, tokens_per_step) /
                              Interruptions(settings, gpus).slowdown);
}

}  // namespace twinrank::simulate
