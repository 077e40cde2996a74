// `twinrank plan`: searches for the GPU count and parallel layout with which to train a model.

#include <fmt/ranges.h>

#include <atomic>
#include <csignal>

#include "command.h"
#include "plan_flags.h"
#include "twinrank/core/internal/units.h"
#include "twinrank/data/models.h"
#include "twinrank/data/text_file.h"
#include "twinrank/data/timings.h"
#include "twinrank/simulate/internal/framework_file.h"

namespace twinrank::apps {
namespace {

/// While it lives, the first Ctrl-C only sets a flag. The second ends the program as usual.
class FirstInterrupt {
 public:
  FirstInterrupt() {
    earlier = std::signal(SIGINT, SIG_IGN);
    if (earlier != SIG_IGN) std::signal(SIGINT, on_interrupt);
  }
  FirstInterrupt(const FirstInterrupt&) = delete;
  FirstInterrupt& operator=(const FirstInterrupt&) = delete;
  ~FirstInterrupt() { std::signal(SIGINT, earlier); }

  static bool has_come() { return came; }

 private:
  static void on_interrupt(int /*signal_number*/) {
    came = true;
    std::signal(SIGINT, earlier);
  }

  static inline std::atomic<bool> came = false;
  static inline std::atomic<void (*)(int)> earlier = nullptr;
};

simulate::TrainingJob job_from(const Arguments& arguments) {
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
  return job;
}

void read_step_flags(const Arguments& arguments, simulate::TrainingOptions& training) {
  if (const auto name = arguments.text("precision")) training.precision(*name);
  if (const auto name = arguments.text("framework")) {
    // No built-in framework's name has a dot or a slash.
    if (name->find_first_of("./") == std::string::npos) {
      training.framework(*name);
    } else {
      training.framework_file(*name, data::read_text(*name, simulate::kMostFrameworkBytes));
    }
  }
  if (const auto name = arguments.text("optimizer-state")) training.optimizer_state(*name);
  if (const auto rank = arguments.text("lora")) training.lora_rank(parse_count_flag(*rank, "lora"));
  if (const auto word = arguments.text("skew")) {
    const std::optional<double> skew = internal::parse_quantity(*word, internal::Unit::none);
    if (!skew)
      internal::refuse("--skew is {}; use a number such as 0.3", internal::in_quotes(*word));
    training.routing_skew(*skew);
  }
  if (const auto path = arguments.text("routing"))
    training.routing_counts(data::read_routing(*path).counts);
}

void read_run_flags(const Arguments& arguments, simulate::TrainingOptions& training) {
  if (const auto word = arguments.text("total-tokens")) {
    const std::optional<double> tokens = internal::parse_token_count(*word);
    if (!tokens) {
      internal::refuse("--total-tokens is {}; use a count such as 300B or 14T",
                       internal::in_quotes(*word));
    }
    training.total_tokens(*tokens);
  }
  for (const char* flag : {"deadline", "mtbf"}) {
    if (!arguments.has(flag)) continue;
    arguments.require("total-tokens", /*example=*/"14T");
    // Elsewhere a bare number is in seconds, which nobody means here.
    if (internal::parse_quantity(arguments.text(flag).value_or(""), internal::Unit::none))
      internal::refuse("--{} has no unit; add one, as in 60d or 50000h", flag);
  }
  for (const char* flag : {"checkpoint-time", "restart-time"}) {
    if (arguments.has(flag)) arguments.require("mtbf", /*example=*/"50000h");
  }
  if (const auto time = arguments.duration("deadline")) training.deadline_seconds(time->count());
  if (const auto time = arguments.duration("mtbf")) training.mtbf_seconds(time->count());
  if (const auto time = arguments.duration("checkpoint-time"))
    training.checkpoint_seconds(time->count());
  if (const auto time = arguments.duration("restart-time")) training.restart_seconds(time->count());
}

simulate::Plan search(const simulate::TrainingJob& job, simulate::PlanOptions options,
                      simulate::TrainingOptions training) {
  ProgressLine progress("Searching");
  options.progress = progress.listener();
  const FirstInterrupt interrupt;
  return simulate::plan_training_run(job, options, training.stop_when(FirstInterrupt::has_come));
}

Report plan(const Arguments& arguments) {
  const simulate::TrainingJob job = job_from(arguments);
  const simulate::PlanOptions options = plan_options_from(arguments);
  simulate::TrainingOptions training;
  read_step_flags(arguments, training);
  read_run_flags(arguments, training);
  const bool emits = arguments.choice("emit", {"megatron", "torchtitan"}).has_value();
  const simulate::Plan found = search(job, options, training);
  Report report = write_plan_reports(
      arguments,
      simulate::PlanReport(job, options, training, found, command_line("plan", arguments)));
  if (emits) {
    // Standard output is then only what a script can paste.
    if (!arguments.has("json")) fmt::print(stderr, "{}", report.text);
    report.json["arguments"] = report.text = simulate::launch_arguments(
        job, training, found.candidates.front(), arguments.text("emit").value_or(""));
  }
  if (FirstInterrupt::has_come()) report.status = ExitStatus::interrupted;
  return report;
}

std::vector<Flag> training_flags() {
  return {
      {"seq", "N", "the sequence length; K is 1,024, and M is 1,048,576"},
      {"tokens-per-step", "N", "the global batch size, in tokens"},
      {"total-tokens", "N", "the length of the whole run; B is 10^9, and T is 10^12"},
      {"deadline", "TIME", "the longest acceptable run, such as 60d"},
      {"mtbf", "TIME",
       "the mean time between failures of one GPU, such as 50000h; up to 30d, of the whole job"},
      {"checkpoint-time", "TIME", "how long a checkpoint pauses training; the default is 1m"},
      {"restart-time", "TIME", "how long it takes to resume after a failure; the default is 10m"},
      {"precision", "P", "of the linear layers: bf16 (the default), fp8, mxfp8 or nvfp4"},
      {"framework", "F", "megatron (the default), torchtitan, eager, or a TOML file",
       reads(FileKind::framework)},
      {"optimizer-state", "P", "the type of Adam's moments: fp32 (the default), bf16 or fp8"},
      {"lora", "RANK", "freeze the model, and train LoRA adapters of this rank"},
      {"skew", "S", "route tokens to experts by Zipf's law with this exponent"},
      {"routing", "LOG.csv", "route tokens to experts as this log did",
       reads(FileKind::routing_log)},
      {.name = "layout",
       .value_name = "K=V[,K=V...]",
       .help =
           "fix keys of the layout, which `twinrank list layout` shows; pp=4/8 allows either value",
       .repeatable = true},
      {"emit", "F", "print the answer as the arguments of megatron or torchtitan"},
      {"max-gpus", "N", "the largest GPU count to try; the default is 16384"},
      {"top", "N",
       "how many of the fastest layouts to report for each GPU count; the default is 4"}};
}

}  // namespace

Command plan_command() {
  return {.name = "plan",
          .summary = "Find how many GPUs a model needs to train, and the best parallel layout",
          .usage =
              "CONFIG.json|MODEL --cluster C --seq N --tokens-per-step N "
              "[--step-budget 30s | --total-tokens 14T --deadline 60d] [-o R.html]",
          .details =
              "The search covers tensor, context, pipeline, data and expert parallelism (tp,\n"
              "cp, pp, dp, ep), micro-batch size, activation checkpointing, ZeRO and FSDP. It\n"
              "reports the step time, tokens/s and MFU, and for a whole run its days and cost.\n"
              "Ctrl-C ends the search with the best answer so far.",
          .example =
              "llama-3-70b --cluster dgx-h100,dgx-b200 --price 2.5,4.8 --precision fp8 --seq 8K "
              "--tokens-per-step 4M --total-tokens 2T --deadline 30d --mtbf 50000h -o plan.html",
          .operands = {.least = 1, .most = 1, .file = reads(FileKind::model)},
          .flags = with_plan_flags(training_flags()),
          .run = plan};
}

}  // namespace twinrank::apps
