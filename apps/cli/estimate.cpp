#include "command.h"
#include "common_flags.h"
#include "report_parts.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::cli {
namespace {

Report estimate(const Arguments& arguments) {
  const Algorithm& algorithm = find_algorithm(arguments.operands().front());
  const Cluster& cluster = data::find_cluster(arguments.required("cluster", "dgx-h100"));
  const Workload workload = workload_from(arguments, algorithm);
  const Report prediction =
      prediction_report(simulate::estimate(algorithm, workload, cluster), cluster);

  Report report = heading(algorithm.name, workload.world_size, workload.parameters);
  report.json["inputs"] = Json::object();
  for (const auto& [name, type] : workload.input_types(0)) {
    report.text += fmt::format("  {:18}{} a rank\n", name, type);
    report.json["inputs"][name] = to_string(type);
  }
  report.text += prediction.text;
  report.json.update(prediction.json);
  return report;
}

}  // namespace

Command estimate_command() {
  return {"estimate",
          "Predict time and memory on a cluster, without computing any value",
          "ALGORITHM --world N --cluster NAME [--set K=V...]",
          "moe --world 64 --cluster dgx-h100 --set tokens=4096 hidden=4096 dtype=bfloat16 skew=0.5",
          1,
          1,
          {kWorldFlag, kClusterFlag, kSetFlag},
          estimate};
}

}  // namespace twinrank::cli
