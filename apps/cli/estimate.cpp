#include "command.h"
#include "common_flags.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/text_file.h"
#include "twinrank/data/timings.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/report.h"

namespace twinrank::apps {
namespace {

simulate::EstimateOptions estimate_options(const Arguments& arguments) {
  constexpr int kTracedRanks = 16;
  simulate::EstimateOptions options{.exact = arguments.has("exact")};
  if (const auto folding = arguments.choice("folding", {"none", "programs", "clocks"}))
    options.folding = static_cast<simulate::Folding>(*folding);
  if (arguments.has("trace")) {
    options.trace_ranks =
        static_cast<int>(arguments.number("trace-ranks", 1, kMaxWorldSize).value_or(kTracedRanks));
  } else if (arguments.has("trace-ranks")) {
    arguments.required("trace", "trace.json");
  }
  return options;
}

Workload routed_workload(const Arguments& arguments, const Algorithm& algorithm) {
  Workload workload = workload_from(arguments, algorithm);
  if (const auto path = arguments.text("routing")) {
    if (std::ranges::any_of(arguments.all("set"), [](const std::string& setting) {
          return setting.starts_with("skew=");
        })) {
      internal::refuse("--routing and skew both give the routing; leave one out");
    }
    const data::RoutingLog log = data::read_routing(*path);
    internal::placed(*path, [&] { route_as_logged(workload, log.counts); });
    if (const std::int64_t top_k = workload.parameters.integer("top_k");
        log.top_k.value_or(top_k) != top_k) {
      internal::refuse("{0}: its tokens have {1} choices, but top_k is {2}; add `--set top_k={1}`",
                       *path, log.top_k.value_or(0), top_k);
    }
  }
  return workload;
}

Report estimate(const Arguments& arguments) {
  const Algorithm& algorithm = find_algorithm(arguments.operands().front());
  const Cluster cluster = cluster_from(arguments);
  const ProgressLine progress("Estimating");
  const Workload workload = routed_workload(arguments, algorithm);
  const Prediction prediction =
      simulate::estimate(algorithm, workload, cluster, estimate_options(arguments));

  Report report = heading(algorithm.name, workload.world_size, workload.parameters);
  report.json["inputs"] = Json::object();
  for (const auto& [name, type] : workload.input_types(0)) {
    report.text += fmt::format("  {:18}{} a rank\n", name, type);
    report.json["inputs"][name] = to_string(type);
  }
  report.text += simulate::prediction_text(prediction, cluster);
  report.json.update(Json::parse(simulate::prediction_json(prediction, cluster)));
  if (const auto trace = arguments.text("trace")) {
    data::write_text(*trace, simulate::perfetto_timeline(prediction));
    report.text += fmt::format("Wrote {}, which ui.perfetto.dev opens.\n", *trace);
    report.json["trace"] = *trace;
  }
  return report;
}

}  // namespace

Command estimate_command() {
  return {.name = "estimate",
          .summary = "Predict time and memory on a cluster, without computing any value",
          .usage = "ALGORITHM --world N --cluster C [--set K=V...]",
          .example =
              "moe --world 64 --cluster dgx-h100 --set tokens=4096 hidden=4096 intermediate=2048 "
              "dtype=bfloat16 skew=0.5",
          .operands = {.least = 1, .most = 1},
          .flags = {kWorldFlag,
                    kClusterFlag,
                    kSetFlag,
                    {"routing", "LOG.csv", "moe: route as these logged choices or counts do",
                     reads(FileKind::routing_log)},
                    {"trace", "OUT.json", "write a timeline that Perfetto opens",
                     writes(FileKind::timeline)},
                    {"trace-ranks", "N", "how many of the first ranks it has; the default is 16"},
                    {"exact", nullptr,
                     "never approximate the sharing of links, however long that takes"},
                    {"folding", "LEVEL",
                     "what like ranks share: clocks, the default; programs; or none"}},
          .run = estimate};
}

}  // namespace twinrank::apps
