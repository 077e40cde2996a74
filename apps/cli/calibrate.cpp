#include <filesystem>
#include <set>

#include "common_flags.h"
#include "timing_errors.h"
#include "timing_files.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::apps {
namespace {

/// The target comes first. A file's timings are all taken as its own, unless the file names several
/// clusters. Then those of other presets stay with them, and inform the target only as its kin.
std::vector<simulate::Measured> by_cluster(const Cluster& target,
                                           const std::vector<data::TimingFile>& files) {
  std::vector<simulate::Measured> measured{{target}};
  for (const data::TimingFile& file : files) {
    std::set<std::string> names;
    for (const Timing& timing : file.timings) names.insert(timing.cluster);
    for (const Timing& timing : file.timings) {
      const bool is_own =
          names.size() == 1 || timing.cluster == target.base || timing.cluster.empty();
      auto owner = is_own ? measured.begin()
                          : std::ranges::find(measured, timing.cluster,
                                              [](const auto& each) { return each.cluster.name; });
      if (owner == measured.end()) {
        owner = measured.insert(
            owner,
            {*internal::placed(timing.place, [&] { return &data::find_cluster(timing.cluster); })});
      }
      owner->timings.push_back(timing);
    }
  }
  return measured;
}

Report changes_report(Cluster before, Cluster after) {
  Report report{.json = Json::array()};
  const std::vector<internal::Setting> old_settings = internal::settings_of(before);
  const std::vector<internal::Setting> new_settings = internal::settings_of(after);
  for (std::size_t i = 0; i < new_settings.size(); ++i) {
    const std::string from = old_settings[i].text();
    const std::string to = new_settings[i].text();
    if (from == to) continue;
    report.text += fmt::format("  {:32}{:>14} -> {}\n", new_settings[i].key, from, to);
    report.json.push_back({{"key", new_settings[i].key}, {"before", from}, {"after", to}});
  }
  return report;
}

Report residuals_report(const std::vector<Timing>& timings, const Cluster& before,
                        const Cluster& after, bool lists_rows) {
  if (timings.empty()) {
    return {"No timing is of this cluster itself, so it has learnt only from its kin.\n",
            {{"rows", Json::array()}}};
  }
  const auto errors_on = [&](const Cluster& cluster) {
    std::vector<Compared> rows;
    rows.reserve(timings.size());
    for (const Timing& timing : timings) rows.emplace_back(timing, cluster);
    return errors_report(rows, lists_rows);
  };
  Report report = errors_on(after);
  if (const double median = report.json.at("median_error_percent"); median > 100) {
    internal::refuse(
        "the best fit is still off by {:.0f}% at the median; check that times are in microseconds "
        "and sizes in bytes, and that --cluster has your hardware",
        median);
  }
  const double earlier = errors_on(before).json.at("median_error_percent");
  report.text =
      fmt::format("Residuals on the timings that were fitted, whose median was {:.1f}% before:\n{}",
                  earlier, report.text);
  report.json["median_error_before_percent"] = earlier;
  return report;
}

/// A file is named for itself, and remembers the preset that it came from.
Cluster named_for_file(Cluster cluster, const Arguments& arguments,
                       const std::filesystem::path& path) {
  if (arguments.text("cluster") == cluster.name && cluster.name != path.stem())
    cluster.base = cluster.name;
  cluster.name = path.stem();
  return cluster;
}

Report calibrate_cluster(const Arguments& arguments) {
  constexpr std::size_t kMostListedRows = 200;
  const Cluster start = cluster_from(arguments);
  const std::optional<std::string> output = arguments.text("output");
  const std::vector<data::TimingFile> files = timing_files_from(arguments);
  const ProgressLine progress("Fitting");
  std::vector<simulate::Measured> measured = by_cluster(start, files);
  if (arguments.has("afresh")) {
    for (simulate::Measured& each : measured)
      each.cluster = simulate::without_calibration(each.cluster);
  }
  const Cluster fitted = simulate::calibrate(measured).front();

  const std::vector<Timing>& own = measured.front().timings;
  const Report changes = changes_report(measured.front().cluster, fitted);
  const std::vector<std::string> notes = notes_on(files, &start);
  Report report =
      residuals_report(own, measured.front().cluster, fitted, own.size() <= kMostListedRows);
  report.text = fmt::format("Fitted {} to {}:\n{}\n{}{}", start.name, counted(own.size(), "timing"),
                            changes.text, report.text, internal::labelled("NOTE", notes));
  report.json.update({{"cluster", start.name}, {"constants", changes.json}, {"notes", notes}});
  if (output) {
    data::write_cluster(*output, named_for_file(fitted, arguments, *output));
    report.json["output"] = *output;
  }
  report.text += output ? fmt::format("Wrote {}.\n", *output) : "Add -o FITTED.toml to keep it.\n";
  return report;
}

}  // namespace

Command calibrate_command() {
  return {
      .name = "calibrate",
      .summary = "Fit a cluster to nccl-tests logs or CSV timings, and show the residuals",
      .usage = "LOG_OR_CSV... --cluster C -o FITTED.toml",
      .example = "all_reduce.log --cluster dgx-h100 -o ours.toml",
      .operands = {.least = 1, .most = Operands::kAnyNumber, .file = reads(FileKind::timings)},
      .flags = with_log_flags(
          {kClusterFlag,
           {"output,o", "FITTED.toml", "write the fitted cluster there", writes(FileKind::cluster)},
           {"afresh", nullptr, "forget the cluster's earlier calibration first"}}),
      .run = calibrate_cluster};
}

}  // namespace twinrank::apps
