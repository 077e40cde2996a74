#pragma once

// What a PlanReport holds, and the functions that render each form of the report.

#include <string>
#include <utility>
#include <vector>

#include "planning/whole_run.h"

namespace twinrank::simulate::report {

/// A plan, together with the question that the plan answers.
struct Planned {
  const Cluster& cluster_of(const Candidate& candidate) const {
    return options.offers[candidate.offer].cluster;
  }
  /// The memory of one GPU, less what is reserved for CUDA, NCCL and fragmentation.
  double usable_memory_bytes(const Candidate& candidate) const {
    return cluster_of(candidate).gpu.memory_bytes - options.reserved_bytes;
  }
  /// True for `plan_training`, whose candidates have layouts and model FLOPs, and false for a
  /// sweep.
  bool is_training() const { return best().flops_per_second.has_value(); }
  /// A sweep has an answer for each problem, and the report explains the last answer in full.
  const Answer& featured_answer() const { return plan.answers.back(); }
  const Candidate& best() const { return plan.candidates[featured_answer().best]; }

  // These are for a training plan only.

  const TrainingSettings& settings() const { return training.settings(); }
  const StepError& step_error() const { return settings().framework.error_of(kind); }
  std::optional<WholeRun> run_of(const Candidate& candidate) const {
    return whole_run_of(settings(), tokens_per_step, candidate);
  }
  double tokens_per_second_per_gpu(const Candidate& candidate) const {
    return static_cast<double>(tokens_per_step) / candidate.seconds / candidate.gpus;
  }
  /// Over the GPU's dense peak in the plan's precision.
  double mfu(const Candidate& candidate) const;

  /// The name of the model or the algorithm, such as "llama-3-70b".
  std::string subject;
  /// One sentence that states the subject and its sizes.
  std::string question;
  /// The same facts for scripts: the keys and values with which the JSON starts.
  std::vector<std::pair<std::string, ParameterValue>> question_fields;
  /// A command line that reproduces the plan, or empty.
  std::string command;
  PlanOptions options;
  Plan plan;
  TrainingOptions training;
  std::int64_t tokens_per_step = 0;
  RunKind kind = RunKind::dense;
};

std::string plan_text(const Planned& planned);
std::string plan_json(const Planned& planned);
std::string plan_csv(const Planned& planned);
std::string plan_html(const Planned& planned);

}  // namespace twinrank::simulate::report
