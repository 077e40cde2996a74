// `twinrank accuracy`: compares predictions with measured timings.

#include "twinrank/simulate/accuracy.h"

#include "command.h"
#include "common_flags.h"
#include "timing_files.h"
#include "twinrank/data/clusters.h"

namespace twinrank::apps {
namespace {

simulate::AccuracyOptions accuracy_options(const Arguments& arguments) {
  // These names are in the order of simulate::LeaveOut.
  const std::optional<std::size_t> index =
      arguments.choice("leave-out", {"site", "ranks", "fifth"});
  if (!index) return {};
  return {.leave_out = static_cast<simulate::LeaveOut>(*index)};
}

Report report_accuracy(const Arguments& arguments) {
  const std::optional<Cluster> cluster =
      arguments.has("cluster") ? std::optional(cluster_from(arguments)) : std::nullopt;
  const simulate::AccuracyOptions options = accuracy_options(arguments);
  const std::vector<data::TimingFile> files = timing_files_from(arguments);
  std::vector<Timing> timings;
  for (const data::TimingFile& file : files)
    timings.insert(timings.end(), file.timings.begin(), file.timings.end());

  const ProgressLine progress("Predicting");
  // Without --cluster, each row is predicted on the preset that its `cluster` column names.
  const simulate::Accuracy accuracy =
      cluster ? simulate::Accuracy(timings, *cluster, options)
              : simulate::Accuracy(timings, data::cluster_presets(), options);

  Report report = library_report(
      arguments.has("summary") ? accuracy.summary_text() : accuracy.text(), accuracy.json());
  report.json["left_out"] = internal::or_null(arguments.text("leave-out"));
  add_timing_notes(files, cluster, report);
  report.text +=
      options.leave_out
          ? "Each row was predicted by a fit that had not seen that row.\n"
          : "If the cluster was fitted to these rows, --leave-out gives a fairer figure.\n";
  return report;
}

}  // namespace

Command accuracy_command() {
  return {
      .name = "accuracy",
      .summary = "Compare predictions with measured timings, or cross-validate the cost model",
      .usage = "LOG_OR_CSV... [--cluster C] [--leave-out site|ranks|fifth]",
      .example = "all_reduce.log --cluster ours.toml",
      .operands = {.least = 1, .most = Operands::kAnyNumber, .file = reads(FileKind::timings)},
      .flags = with_log_flags(
          {{"cluster", "C", "a preset or a TOML file; the default is each row's `cluster` column",
            reads(FileKind::cluster)},
           {"leave-out", "FOLD",
            "cross-validate: hold out each value of the `site` column (site), each world size "
            "(ranks) or every fifth row (fifth), and predict it from a new fit to the other rows"},
           {"summary", kNoValue,
            "print one error for each series (timings that differ only in size), not for each "
            "row"}}),
      .run = report_accuracy};
}

}  // namespace twinrank::apps
