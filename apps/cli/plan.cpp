// `twinrank plan`: searches for the GPU count and parallel layout with which to train a model.

#include <fmt/ranges.h>

#include "command.h"
#include "plan_flags.h"
#include "twinrank/data/models.h"

namespace twinrank::apps {
namespace {

Report plan(const Arguments& arguments) {
  simulate::TrainingJob job{
      .model = data::load_model(arguments.operands().front()),
      .sequence_tokens = parse_count_flag(arguments.required("seq", /*example=*/"8192"), "seq"),
      .tokens_per_step = parse_count_flag(arguments.required("tokens-per-step", /*example=*/"4M"),
                                          "tokens-per-step"),
      .layout = fmt::to_string(fmt::join(arguments.all("layout"), ","))};
  job.most_gpus =
      static_cast<int>(arguments.number("max-gpus", 1, kMaxWorldSize).value_or(job.most_gpus));
  job.layouts_per_count =
      static_cast<int>(arguments.number("top", 1, kMaxWorldSize).value_or(job.layouts_per_count));
  simulate::PlanOptions options = plan_options_from(arguments);
  ProgressLine progress("Searching");
  options.progress = progress.listener();
  const simulate::PlanReport report(job, options, simulate::plan_training(job, options),
                                    command_line("plan", arguments));
  return write_plan_reports(arguments, report);
}

}  // namespace

Command plan_command() {
  return {.name = "plan",
          .summary = "Find how many GPUs a model needs to train, and the best parallel layout",
          .usage =
              "CONFIG.json|MODEL --cluster C --seq N --tokens-per-step N "
              "[--step-budget 30s] [-o R.html]",
          .details =
              "The search covers tensor, context, pipeline, data and expert parallelism (tp,\n"
              "cp, pp, dp, ep), micro-batch size, activation checkpointing (recompute=selective\n"
              "or full), ZeRO-1 (sharding=optimizer) and FSDP or ZeRO-3 (sharding=parameters).\n\n"
              "Throughput in tokens/s is --tokens-per-step divided by the step time. MFU is the\n"
              "model FLOP/s per GPU (gpu_flops_per_second in --json) divided by the GPU's peak.",
          .example =
              "llama-3-8b --cluster dgx-h100 --seq 128K --tokens-per-step 1M "
              "--step-budget 10s --layout tp=8 -o plan.html",
          .operands = {.least = 1, .most = 1, .file = reads(FileKind::model)},
          .flags = with_plan_flags(
              {{"seq", "N", "the sequence length; K is 1,024, and M is 1,048,576"},
               {"tokens-per-step", "N", "the global batch size, in tokens"},
               {.name = "layout",
                .value_name = "K=V[,K=V...]",
                .help = "fix keys of the layout, which `twinrank list layout` shows; pp=4/8 allows "
                        "either value",
                .repeatable = true},
               {"max-gpus", "N", "the largest GPU count to try; the default is 16384"},
               {"top", "N",
                "how many of the fastest layouts to report for each GPU count; the default is 4"}}),
          .run = plan};
}

}  // namespace twinrank::apps
