#include <algorithm>

#include "planning/caveats.h"
#include "planning/job_checks.h"
#include "planning/search/gpu_count_search.h"
#include "planning/whole_run.h"

namespace twinrank::simulate {

Plan plan_training(const TrainingJob& job, const PlanOptions& options) {
  return plan_training_run(job, options, TrainingOptions());
}

Plan plan_training_run(const TrainingJob& job, const PlanOptions& options,
                       const TrainingOptions& training) {
  const TrainingSettings& settings = training.settings();
  check_options(options);
  check_training(job, options, settings);
  const TrainingWork work(job, settings);
  GpuCountSearch search(work, options);
  Plan plan{.answers = {{}},
            .assumptions = assumptions_of(work),
            .warnings = model_warnings(job),
            .accuracy = {accuracy_of(work)}};
  std::vector<WeighedCandidate> candidates = search.run(plan);
  for (WeighedCandidate& each : candidates) {
    each.budget_seconds =
        step_budget_seconds(settings, options, job.tokens_per_step, each.candidate.gpus);
    each.slowdown = Interruptions(settings, each.candidate.gpus).slowdown;
  }
  choose(candidates, options,
         {std::bind_front(&GpuCountSearch::seconds_on, &search),
          std::bind_front(&GpuCountSearch::timeline_of, &search)},
         plan);
  if (search.was_stopped()) {
    plan.warnings.emplace_back(
        "The search was stopped before it had tried every GPU count, so a better answer may "
        "exist.");
  }
  const WeighedCandidate& best = candidates.front();
  std::ranges::move(framework_warnings(best.candidate, settings.framework),
                    std::back_inserter(plan.warnings));
  std::ranges::move(hardware_warnings(best, options.offers[best.candidate.offer].cluster),
                    std::back_inserter(plan.warnings));
  for (const Offer& offer : options.offers) {
    plan.accuracy.push_back(
        kernel_accuracy(under_sustained_load(offer.cluster, settings.framework)));
  }
  return plan;
}

}  // namespace twinrank::simulate
