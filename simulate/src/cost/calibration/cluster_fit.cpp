// Fits one cluster to files of timings, and checks that the result explains them.

#include <algorithm>
#include <set>

#include "cost/calibration/hardware_check.h"
#include "cost/calibration/placed_run.h"
#include "cost/calibration/predicted_timing.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/accuracy.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::simulate {
namespace {

/// The presets' median errors are under 10%. A fit that stays a factor of two off had bad input.
constexpr double kMostMedianErrorPercent = 100;

bool names_one_cluster(const std::vector<Timing>& file) {
  return std::ranges::all_of(
      file, [&](const Timing& timing) { return timing.cluster == file.front().cluster; });
}

/// Groups the timings by the cluster that they were measured on, with `target` first. A file that
/// names only one cluster counts as measured on `target`, whatever name it gives.
std::vector<Measured> group_by_cluster(const Cluster& target,
                                       std::span<const std::vector<Timing>> files,
                                       std::span<const Cluster> other_clusters) {
  std::vector<Measured> groups{{target}};
  for (const std::vector<Timing>& file : files) {
    const bool is_all_of_target = names_one_cluster(file);
    for (const Timing& timing : file) {
      const bool is_of_target =
          is_all_of_target || timing.cluster == target.base || timing.cluster.empty();
      auto group = is_of_target
                       ? groups.begin()
                       : std::ranges::find(groups, timing.cluster,
                                           [](const Measured& each) { return each.cluster.name; });
      if (group == groups.end())
        group = groups.insert(group, {cluster_named_by(timing, other_clusters)});
      group->timings.push_back(timing);
    }
  }
  return groups;
}

/// Someone who times only one library's attention runs that library, so estimates should price it.
void choose_timed_attention_library(Cluster& cluster, std::span<const Timing> timings) {
  using enum internal::AttentionLibrary;
  std::set<internal::Family> families;
  for (const Timing& timing : timings) {
    if (std::holds_alternative<AttentionRun>(timing.run))
      families.insert(place_run(timing, cluster).family);
  }
  if (internal::source_of(cluster, "attention.kernel") == Source::given) return;
  for (const internal::AttentionLibrary library : {generic, cudnn, fa2}) {
    if (families == std::set{family_of(library)}) cluster.extension->attention_library = library;
  }
}

}  // namespace

ClusterFit::ClusterFit(const Cluster& start, std::span<const std::vector<Timing>> files,
                       const FitOptions& options) {
  if (std::ranges::all_of(files, std::ranges::empty))
    internal::refuse("there are no timings to fit; give at least one");
  std::vector<Measured> groups = group_by_cluster(start, files, options.other_clusters);
  if (options.afresh) {
    for (Measured& group : groups) group.cluster = without_calibration(group.cluster);
  }
  start_ = groups.front().cluster;
  fitted_ = calibrate(groups).front();

  const std::vector<Timing>& own_timings = groups.front().timings;
  own_timings_ = own_timings.size();
  if (own_timings.empty()) return;
  if (groups.size() == 1) choose_timed_attention_library(fitted_, own_timings);
  const double median = after_.emplace(own_timings, fitted_).median_error_percent();
  HardwareDoubts doubts = check_hardware(start_, fitted_, own_timings);
  if (median > kMostMedianErrorPercent) {
    internal::refuse(
        "the best fit is still off by {:.0f}% at the median; check that times are in microseconds, "
        "that sizes are in bytes, and that cluster {} describes your hardware: {}",
        median, internal::in_quotes(start.name), doubts.warnings.front());
  }
  warnings_ = std::move(doubts.warnings);
  contradicts_hardware_ = doubts.is_contradicted;
  before_.emplace(own_timings, start_);
}

}  // namespace twinrank::simulate
