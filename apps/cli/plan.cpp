#include <fmt/ranges.h>

#include "command.h"
#include "plan_flags.h"
#include "reports/plan_words.h"
#include "twinrank/data/models.h"

namespace twinrank::apps {
namespace {

Report plan(const Arguments& arguments) {
  simulate::TrainingJob job{
      data::load_model(arguments.operands().front()),
      count_in(arguments.required("seq", "8192"), "seq"),
      count_in(arguments.required("tokens-per-step", "4M"), "tokens-per-step"),
      fmt::to_string(fmt::join(arguments.all("layout"), ","))};
  job.most_gpus =
      static_cast<int>(arguments.number("max-gpus", 1, kMaxWorldSize).value_or(job.most_gpus));
  job.layouts_per_count =
      static_cast<int>(arguments.number("top", 1, kMaxWorldSize).value_or(job.layouts_per_count));
  Planned planned = question_from(arguments, "plan");
  ProgressLine progress("Searching");
  planned.options.progress = progress.listener();
  planned.plan = simulate::plan_training(job, planned.options);

  const std::int64_t parameters = simulate::parameter_count(job.model);
  planned.subject = job.model.name;
  planned.question =
      fmt::format("Training {} ({} parameters) on sequences of {} tokens, with {} tokens a step.",
                  job.model.name, with_commas(parameters), with_commas(job.sequence_tokens),
                  with_commas(job.tokens_per_step));
  planned.facts = {{"model", job.model.name},
                   {"parameters", parameters},
                   {"sequence_tokens", job.sequence_tokens},
                   {"tokens_per_step", job.tokens_per_step}};
  return deliver(arguments, planned);
}

}  // namespace

Command plan_command() {
  return {
      "plan",
      "Find how many GPUs train a model, and laid out how",
      "CONFIG.json|MODEL --cluster C --seq N --tokens-per-step N [--step-budget 30s] [-o R.html]",
      "llama-3-8b --cluster dgx-h100 --seq 128K --tokens-per-step 1M --step-budget 10s --layout "
      "tp=8 -o plan.html",
      1,
      1,
      with_plan_flags(
          {{"seq", "N", "tokens in a sequence; K is 1,024, and M is 1,048,576"},
           {"tokens-per-step", "N", "over all sequences"},
           {"layout", "K=V[,K=V...]",
            "pin parts, which `twinrank list layout` shows; pp=4/8 allows either", true},
           {"max-gpus", "N", "where the search ends; the default is 16384"},
           {"top", "N", "layouts to keep for each count of GPUs; the default is 4"}}),
      plan};
}

}  // namespace twinrank::apps
