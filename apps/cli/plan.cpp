#include <fmt/ranges.h>

#include "command.h"
#include "plan_flags.h"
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
  simulate::PlanOptions options = plan_options_from(arguments);
  ProgressLine progress("Searching");
  options.progress = progress.listener();
  return write_plan_reports(arguments, {job, options, simulate::plan_training(job, options),
                                        command_line("plan", arguments)});
}

}  // namespace

Command plan_command() {
  return {.name = "plan",
          .summary = "Find how many GPUs train a model, and laid out how",
          .usage =
              "CONFIG.json|MODEL --cluster C --seq N --tokens-per-step N [--step-budget 30s] [-o "
              "R.html]",
          .example =
              "llama-3-8b --cluster dgx-h100 --seq 128K --tokens-per-step 1M --step-budget 10s "
              "--layout "
              "tp=8 -o plan.html",
          .operands = {.least = 1, .most = 1, .file = reads(FileKind::model)},
          .flags = with_plan_flags(
              {{"seq", "N", "tokens in a sequence; K is 1,024, and M is 1,048,576"},
               {"tokens-per-step", "N", "over all sequences"},
               {"layout",
                "K=V[,K=V...]",
                "pin parts, which `twinrank list layout` shows; pp=4/8 allows either",
                {},
                /*repeatable=*/true},
               {"max-gpus", "N", "where the search ends; the default is 16384"},
               {"top", "N", "layouts to keep for each count of GPUs; the default is 4"}}),
          .run = plan};
}

}  // namespace twinrank::apps
