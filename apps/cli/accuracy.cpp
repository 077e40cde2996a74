#include <set>

#include "common_flags.h"
#include "timing_errors.h"
#include "timing_files.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::apps {
namespace {

enum class LeftOut : std::uint8_t { site, ranks, fifth };

/// Each timing, and which of the clusters it is predicted on.
struct Study {
  std::vector<Timing> timings;
  std::vector<std::size_t> owners;
  std::vector<Cluster> clusters;
};

Study study_of(const std::vector<data::TimingFile>& files, const std::optional<Cluster>& chosen) {
  Study study;
  if (chosen) study.clusters.push_back(*chosen);
  for (const data::TimingFile& file : files) {
    for (const Timing& timing : file.timings) {
      if (!chosen && timing.cluster.empty()) {
        internal::refuse("{}: it names no cluster; add one, as in `--cluster dgx-h100`",
                         timing.place);
      }
      auto owner = chosen ? study.clusters.begin()
                          : std::ranges::find(study.clusters, timing.cluster, &Cluster::name);
      if (owner == study.clusters.end()) {
        owner = study.clusters.insert(owner, *internal::placed(timing.place, [&] {
                                        return &data::find_cluster(timing.cluster);
                                      }));
      }
      study.timings.push_back(timing);
      study.owners.push_back(owner - study.clusters.begin());
    }
  }
  return study;
}

std::vector<std::string> parts_of(const Study& study, LeftOut left_out) {
  std::vector<std::string> parts;
  for (const Timing& timing : study.timings) {
    const auto* collective = std::get_if<CollectiveRun>(&timing.run);
    if (left_out == LeftOut::fifth) {
      parts.push_back(std::to_string(parts.size() % 5));
    } else if (left_out == LeftOut::site ? timing.site.empty() : collective == nullptr) {
      internal::refuse("{}: it has no {} to leave out; use --leave-out fifth", timing.place,
                       left_out == LeftOut::site ? "site" : "ranks");
    } else {
      parts.push_back(left_out == LeftOut::site ? timing.site : std::to_string(collective->ranks));
    }
  }
  return parts;
}

/// Predicts each part again, by clusters that are fitted afresh to all the other parts.
void predict_unseen(const Study& study, const std::vector<std::string>& parts,
                    std::vector<Compared>& rows) {
  for (const std::string& unseen : std::set(parts.begin(), parts.end())) {
    std::vector<simulate::Measured> rest;
    rest.reserve(study.clusters.size());
    for (const Cluster& cluster : study.clusters)
      rest.push_back({simulate::without_calibration(cluster)});
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (parts[i] != unseen) rest[study.owners[i]].timings.push_back(study.timings[i]);
    }
    const std::vector<Cluster> fitted = simulate::calibrate(rest);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (parts[i] == unseen) rows[i] = Compared(study.timings[i], fitted[study.owners[i]]);
    }
  }
}

Report accuracy(const Arguments& arguments) {
  const std::optional<Cluster> chosen =
      arguments.has("cluster") ? std::optional(cluster_from(arguments)) : std::nullopt;
  const std::optional<std::size_t> left_out =
      arguments.choice("leave-out", {"site", "ranks", "fifth"});
  const std::vector<data::TimingFile> files = timing_files_from(arguments);
  const ProgressLine progress("Predicting");
  const Study study = study_of(files, chosen);
  std::vector<Compared> rows;
  rows.reserve(study.timings.size());
  for (std::size_t i = 0; i < study.timings.size(); ++i)
    rows.emplace_back(study.timings[i], study.clusters[study.owners[i]]);
  if (left_out) predict_unseen(study, parts_of(study, static_cast<LeftOut>(*left_out)), rows);

  Report report = errors_report(rows, !arguments.has("summary"));
  const std::vector<std::string> notes = notes_on(files, chosen ? &*chosen : nullptr);
  report.text += internal::labelled("NOTE", notes);
  report.text +=
      left_out ? "Each row was predicted by a fit that had not seen it.\n"
               : "If the cluster was fitted to these rows, --leave-out gives a fairer figure.\n";
  report.json.update({{"left_out", left_out ? Json(arguments.all("leave-out").front()) : Json()},
                      {"notes", notes}});
  return report;
}

}  // namespace

Command accuracy_command() {
  return {.name = "accuracy",
          .summary = "Set predictions beside measured timings",
          .usage = "MEASURED.csv... [--cluster C]",
          .example = "all_reduce.log --cluster ours.toml",
          .operands = {.least = 1, .most = Operands::kAnyNumber, .file = reads(FileKind::timings)},
          .flags = with_log_flags(
              {{"cluster", "C", "a preset or a TOML file, in place of the file's own column",
                reads(FileKind::cluster)},
               {"leave-out", "PART",
                "refit without each site, count of ranks, or fifth in turn: site, ranks or fifth"},
               {"summary", nullptr, "print only each series' errors"}}),
          .run = accuracy};
}

}  // namespace twinrank::apps
