// PlanReport states the question in words. The other plan_*.cpp files lay out the answer.

#include <fmt/ranges.h>

#include <algorithm>

#include "cost/prices/kernels.h"
#include "planning/step/priced_model.h"
#include "report/planned.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report_text.h"
#include "twinrank/simulate/report.h"

namespace twinrank::simulate {
namespace {

/// "heads=32 seq=4096/8192": each setting of a sweep, with every value that the setting takes.
std::string swept_settings_text(const Plan& plan) {
  Named<std::vector<std::string>> values_by_name;
  for (const Answer& answer : plan.answers) {
    for (const auto& [name, value] : answer.problem.values()) {
      std::vector<std::string>& values = values_by_name[name];
      std::string text = internal::setting_text(value);
      if (std::ranges::count(values, text) == 0) values.push_back(std::move(text));
    }
  }
  std::vector<std::string> settings;
  for (const auto& [name, values] : values_by_name)
    settings.push_back(fmt::format("{}={}", name, fmt::join(values, "/")));
  return settings.empty() ? "the default sizes" : fmt::to_string(fmt::join(settings, " "));
}

/// A caller can pass any plan, and the reports index its lists without checking them again.
std::shared_ptr<const report::Planned> checked(report::Planned planned) {
  if (planned.plan.answers.empty())
    internal::refuse("the plan is empty; pass the result of plan_training or plan_sweep");
  for (const Candidate& candidate : planned.plan.candidates) {
    if (candidate.offer < planned.options.offers.size()) continue;
    internal::refuse("the plan uses offer {}, but the options have {}; pass the plan's own options",
                     candidate.offer, internal::counted(planned.options.offers.size(), "offer"));
  }
  return std::make_shared<const report::Planned>(std::move(planned));
}

}  // namespace

double report::Planned::mfu(const Candidate& candidate) const {
  const Cluster& cluster = cluster_of(candidate);
  const Recipe precision = settings().precision;
  const double peak =
      precision == Recipe::nvfp4
          ? cluster.gpu.tensor_flops_per_second * cluster.extension->fp4_speedup
          : peak_flops_per_second(
                cluster.gpu, precision == Recipe::bf16 ? DType::bfloat16 : DType::float8_e4m3fn);
  return candidate.flops_per_second.value_or(0) / peak;
}

PlanReport::PlanReport(const TrainingJob& job, PlanOptions options, Plan plan, std::string command)
    : PlanReport(job, std::move(options), TrainingOptions(), std::move(plan), std::move(command)) {}

PlanReport::PlanReport(const TrainingJob& job, PlanOptions options, const TrainingOptions& training,
                       Plan plan, std::string command) {
  using internal::with_commas;

  const TrainingSettings& settings = training.settings();
  const std::int64_t parameters = parameter_count(job.model);
  planned_ =
      checked({.subject = job.model.name,
               .question = fmt::format(
                   "Training {}{} ({} parameters) in {} with {}, on sequences of {} tokens, with "
                   "{} tokens a step.",
                   settings.lora_rank > 0 ? "LoRA adapters of " : "", job.model.name,
                   with_commas(parameters), name_of(settings.precision), settings.framework.name,
                   with_commas(job.sequence_tokens), with_commas(job.tokens_per_step)),
               .question_fields = {{"model", job.model.name},
                                   {"parameters", parameters},
                                   {"sequence_tokens", job.sequence_tokens},
                                   {"tokens_per_step", job.tokens_per_step},
                                   {"precision", std::string(name_of(settings.precision))},
                                   {"framework", settings.framework.name}},
               .command = std::move(command),
               .options = std::move(options),
               .plan = std::move(plan),
               .training = training,
               .tokens_per_step = job.tokens_per_step,
               .kind = run_kind_of(job)});
}

PlanReport::PlanReport(const Algorithm& algorithm, std::span<const int> world_sizes,
                       PlanOptions options, Plan plan, std::string command) {
  std::string question = fmt::format("{} on {} ranks, with {}.", algorithm.name,
                                     fmt::join(world_sizes, ", "), swept_settings_text(plan));
  planned_ = checked({.subject = algorithm.name,
                      .question = std::move(question),
                      .question_fields = {{"algorithm", algorithm.name}},
                      .command = std::move(command),
                      .options = std::move(options),
                      .plan = std::move(plan)});
}

std::string PlanReport::text() const { return report::plan_text(*planned_); }

std::string PlanReport::json() const { return report::plan_json(*planned_); }

std::string PlanReport::csv() const { return report::plan_csv(*planned_); }

std::string PlanReport::html() const { return report::plan_html(*planned_); }

}  // namespace twinrank::simulate
