// `twinrank calibrate`: fits the cost model's constants for a cluster to measured timings, and
// writes a cluster file.

#include <algorithm>

#include "command.h"
#include "common_flags.h"
#include "timing_files.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/internal/timing_files.h"
#include "twinrank/simulate/accuracy.h"

namespace twinrank::apps {
namespace {

Report calibrate_cluster(const Arguments& arguments) {
  const Cluster start = cluster_from(arguments);
  const std::vector<data::TimingFile> files = timing_files_from(arguments);
  std::vector<std::vector<Timing>> timings_by_file(files.size());
  std::ranges::transform(files, timings_by_file.begin(), &data::TimingFile::timings);

  const ProgressLine progress("Fitting");
  // A CSV file may also have rows of other presets, which are fitted jointly with this cluster.
  const simulate::ClusterFit fit(
      start, timings_by_file,
      {.afresh = arguments.has("afresh"), .other_clusters = data::cluster_presets()});

  Report report = library_report(fit.text(), fit.json());
  if (fit.contradicts_hardware()) report.status = ExitStatus::differs_or_faulty;
  add_timing_notes(files, start, report);
  if (const auto path = arguments.text("output")) {
    data::write_fitted_cluster(*path, fit.cluster(), arguments.text("cluster") == start.name);
    report.text += fmt::format("Wrote {}.\n", *path);
    report.json["output"] = *path;
  } else {
    report.text += "Add -o FITTED.toml to save the fitted cluster.\n";
  }
  return report;
}

}  // namespace

Command calibrate_command() {
  return {.name = "calibrate",
          .summary = "Fit a cluster to nccl-tests logs or CSV timings, and show the residuals",
          .usage = "LOG_OR_CSV... --cluster C -o FITTED.toml",
          .details =
              "A CSV file can hold timings of collectives, GEMMs, attention, experts or DeepEP.\n"
              "The exit status is 1 if the timings contradict the cluster's hardware.",
          .example = "all_reduce.log --cluster dgx-h100 -o ours.toml",
          .operands = {.least = 1, .most = Operands::kAnyNumber, .file = reads(FileKind::timings)},
          .flags = with_log_flags(
              {kClusterFlag,
               {"output,o", "FITTED.toml", "write the fitted cluster to this file",
                writes(FileKind::cluster)},
               {"afresh", kNoValue, "reset the cluster's fitted constants before this fit"}}),
          .run = calibrate_cluster};
}

}  // namespace twinrank::apps
