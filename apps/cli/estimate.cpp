// `twinrank estimate`: predicts an algorithm's time and memory on a cluster. It first records or
// reads a trace, which lists every rank's kernels and messages without values or times. The cost
// model then "prices" the trace, which means that it predicts those times for one cluster.

#include "command.h"
#include "common_flags.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/logged_routing.h"
#include "twinrank/data/internal/routing_log.h"
#include "twinrank/data/text_file.h"
#include "twinrank/data/traces.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/report.h"

namespace twinrank::apps {
namespace {

simulate::EstimateOptions estimate_options(const Arguments& arguments) {
  constexpr int kTimelineRanks = 16;
  simulate::EstimateOptions options{.exact = arguments.has("exact")};
  // These names are in the order of simulate::Folding.
  if (const auto folding = arguments.choice("folding", {"none", "programs", "clocks"}))
    options.folding = static_cast<simulate::Folding>(*folding);
  // --trace names the Perfetto timeline, which is not the trace that --save-trace writes.
  if (arguments.has("trace")) {
    options.trace_ranks = static_cast<int>(
        arguments.number("trace-ranks", 1, kMaxWorldSize).value_or(kTimelineRanks));
  } else if (arguments.has("trace-ranks")) {
    arguments.require("trace", /*example=*/"trace.json");
  }
  return options;
}

void route_by_log(Workload& workload, const std::string& path) {
  const data::RoutingLogWithRanks file = data::read_routing_with_ranks(path);
  // Only a log with several expert columns reveals its top_k. This check comes first, since a wrong
  // top_k can also make a rank seem to have logged too few tokens.
  if (const auto logged = file.log.top_k; logged && workload.parameters.contains("top_k")) {
    if (const std::int64_t top_k = workload.parameters.integer("top_k"); *logged != top_k) {
      internal::refuse(
          "{0}: each logged token chooses {1} experts, but top_k is {2}; add `--set top_k={1}`",
          path, *logged, top_k);
    }
  }
  internal::with_error_context(
      path, [&] { internal::route_as_logged(workload, file.log.counts, file.ranks); });
}

/// The shapes from --world and --set. With --routing, an MoE's tokens go to the experts as they did
/// in the logged run.
Workload routed_workload(const Arguments& arguments, const Algorithm& algorithm) {
  Workload workload = workload_from(arguments, algorithm);
  if (const auto path = arguments.text("routing")) {
    const auto sets_skew = [](const std::string& setting) { return setting.starts_with("skew="); };
    if (std::ranges::any_of(arguments.all("set"), sets_skew))
      internal::refuse("--routing and skew both give the routing; leave one out");
    route_by_log(workload, *path);
  }
  return workload;
}

/// Records the named algorithm's trace, or reads a saved one. Unless `folding` is `none`, ranks
/// that do the same work share one recorded program.
Trace trace_from(const Arguments& arguments, simulate::Folding folding) {
  const std::string& operand = arguments.operands().front();
  if (!data::names_saved_trace(operand)) {
    const Algorithm& algorithm = find_algorithm(operand);
    return record_trace(
        algorithm, routed_workload(arguments, algorithm),
        folding == simulate::Folding::none ? ProgramSharing::one_per_rank : ProgramSharing::shared);
  }
  const Trace trace = data::read_trace(operand);
  for (const char* flag : {"world", "set", "routing"}) {
    if (arguments.has(flag)) {
      internal::refuse("{} is a saved trace, whose ranks and sizes are fixed; leave out --{}",
                       operand, flag);
    }
  }
  return trace;
}

Report heading_of(const Trace& trace) {
  Report report = heading(trace.name(), trace.world_size(), trace.parameters());
  report.json["inputs"] = Json::object();
  std::size_t name_width = 0;
  for (const auto& [name, type] : trace.input_types())
    name_width = std::max(name_width, name.size());
  for (const auto& [name, type] : trace.input_types()) {
    report.text += fmt::format("  {:{}}  {} per rank\n", name, name_width, type);
    report.json["inputs"][name] = to_string(type);
  }
  return report;
}

void add_prediction(const Trace& trace, const Cluster& cluster,
                    const simulate::EstimateOptions& options, const Arguments& arguments,
                    Report& report) {
  const simulate::EstimateReport estimate(trace, cluster, options);
  report.text += estimate.text();
  report.json.update(Json::parse(estimate.json()));
  if (const auto timeline = arguments.text("trace")) {
    data::write_text(*timeline, estimate.timeline());
    report.text += fmt::format("Wrote {}, which ui.perfetto.dev opens.\n", *timeline);
    report.json["trace"] = *timeline;
  }
  if (const auto page = arguments.text("output")) {
    data::write_text(*page, estimate.html());
    report.text += fmt::format("Wrote {}.\n", *page);
  }
}

Report estimate(const Arguments& arguments) {
  const std::optional<std::string> save_path = arguments.text("save-trace");
  // Saving a trace needs no cluster.
  const bool only_saves =
      save_path && !arguments.has("cluster") && !arguments.has("trace") && !arguments.has("output");
  const std::optional<Cluster> cluster =
      only_saves ? std::nullopt : std::optional(cluster_from(arguments));
  const simulate::EstimateOptions options = estimate_options(arguments);
  const ProgressLine progress("Estimating");
  const Trace trace = trace_from(arguments, options.folding);
  // The trace is saved before it is priced, so that it is kept even if its ranks deadlock.
  if (save_path) data::write_trace(*save_path, trace);

  Report report = heading_of(trace);
  if (cluster) add_prediction(trace, *cluster, options, arguments, report);
  if (save_path) {
    report.text +=
        fmt::format("Wrote {0}, which `twinrank estimate {0} --cluster C` prices on any cluster.\n",
                    *save_path);
    report.json["saved_trace"] = *save_path;
  }
  return report;
}

}  // namespace

Command estimate_command() {
  return {
      .name = "estimate",
      .summary = "Predict time and memory on a cluster, without computing any value",
      .usage = "(ALGORITHM --world N [--set K=V...] | TRACE) --cluster C",
      .example =
          "moe --world 64 --cluster dgx-h100 --set tokens=4096 hidden=4096 intermediate=2048 "
          "dtype=bfloat16 skew=0.5",
      .operands = {.least = 1, .most = 1, .file = reads(FileKind::trace)},
      .flags = {kWorldFlag,
                kClusterFlag,
                kSetFlag,
                {"routing", "LOG.csv", "for moe: route tokens to experts as this log did",
                 reads(FileKind::routing_log)},
                {"save-trace", "TRACE",
                 "save every rank's kernels and messages, to estimate them later on any cluster",
                 writes(FileKind::trace)},
                {"trace", "OUT.json", "write the predicted timeline, for Perfetto",
                 writes(FileKind::timeline)},
                {"output,o", "REPORT.html",
                 "also write the report as a page, with charts for a script's trace",
                 writes(FileKind::estimate_html)},
                {"trace-ranks", "N",
                 "how many of the first ranks the timeline shows; the default is 16"},
                {"exact", kNoValue,
                 "never approximate how flows share links, however long that takes"},
                {"folding", "LEVEL",
                 "record and time identical ranks once (clocks, the default), record them once but "
                 "time each (programs), or record and time every rank (none)"}},
      .run = estimate};
}

}  // namespace twinrank::apps
