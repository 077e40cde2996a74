// Predicts measured timings, either directly or by cross-validation. The text and JSON of the
// result are in report/accuracy_report.cpp.

#include "twinrank/simulate/accuracy.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "cost/calibration/placed_run.h"
#include "cost/calibration/predicted_timing.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::simulate {
namespace {

/// Timings, each with the cluster that predicts it.
struct AssignedTimings {
  std::span<const Timing> timings;
  std::vector<Cluster> clusters;
  /// For each timing, an index into `clusters`.
  std::vector<std::size_t> cluster_indices;
};

/// Keeps only the clusters that some timing names, so that cross-validation fits no others.
AssignedTimings assign_by_name(std::span<const Timing> timings, std::span<const Cluster> known) {
  AssignedTimings assigned{timings};
  for (const Timing& timing : timings) {
    if (timing.cluster.empty()) {
      internal::refuse(
          "{}: the timing names no cluster; choose a cluster for all the timings, as in `--cluster "
          "dgx-h100`",
          timing.place);
    }
    auto cluster = std::ranges::find(assigned.clusters, timing.cluster, &Cluster::name);
    if (cluster == assigned.clusters.end()) {
      cluster = assigned.clusters.insert(cluster, cluster_named_by(timing, known));
    }
    assigned.cluster_indices.push_back(cluster - assigned.clusters.begin());
  }
  return assigned;
}

PredictedTiming predict_timing(const Timing& timing, const Cluster& cluster) {
  return internal::with_error_context(timing.place, [&] {
    check_measured_time(timing);
    const PlacedRun run = place_run(timing, cluster);
    const bool is_extrapolated = !run.usage.extrapolations(cluster).empty();
    return PredictedTiming{timing, cluster.name, run.seconds(cluster), is_extrapolated};
  });
}

/// Timings with the same key are in the same fold of the cross-validation. The folds are either
/// five interleaved fifths of the rows, or one for each site (an installation that was measured),
/// or one for each rank count. `timing.place` is the file and line that the timing was read from.
std::string fold_key(const Timing& timing, std::size_t index, LeaveOut leave_out) {
  if (leave_out == LeaveOut::fifth) return std::to_string(index % 5);
  if (leave_out == LeaveOut::site) {
    if (!timing.site.empty()) return timing.site;
    internal::refuse(
        "{}: the timing has no site to leave out; use --leave-out fifth for 5-fold "
        "cross-validation",
        timing.place);
  }
  if (const auto* run = std::get_if<CollectiveRun>(&timing.run)) return std::to_string(run->ranks);
  internal::refuse(
      "{}: a kernel's timing has no rank count to leave out; use --leave-out fifth for 5-fold "
      "cross-validation",
      timing.place);
}

/// Each fit starts without calibration, because the clusters' current constants may themselves
/// have been fitted to the fold that is left out.
std::vector<Cluster> fit_without_fold(const AssignedTimings& assigned,
                                      std::span<const std::string> keys, const std::string& fold) {
  std::vector<Measured> training;
  training.reserve(assigned.clusters.size());
  for (const Cluster& cluster : assigned.clusters)
    training.push_back({without_calibration(cluster)});
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] != fold)
      training[assigned.cluster_indices[i]].timings.push_back(assigned.timings[i]);
  }
  return calibrate(training);
}

std::vector<PredictedTiming> cross_validate(const AssignedTimings& assigned, LeaveOut leave_out) {
  std::vector<std::string> keys(assigned.timings.size());
  for (std::size_t i = 0; i < keys.size(); ++i)
    keys[i] = fold_key(assigned.timings[i], i, leave_out);
  std::vector<PredictedTiming> rows(keys.size());
  for (const std::string& fold : std::set(keys.begin(), keys.end())) {
    const std::vector<Cluster> fitted = fit_without_fold(assigned, keys, fold);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (keys[i] == fold)
        rows[i] = predict_timing(assigned.timings[i], fitted[assigned.cluster_indices[i]]);
    }
  }
  return rows;
}

std::vector<PredictedTiming> predict_all(const AssignedTimings& assigned,
                                         const AccuracyOptions& options) {
  if (assigned.timings.empty()) internal::refuse("there are no timings; give at least one");
  std::ranges::for_each(assigned.clusters, internal::check_cluster);
  if (options.leave_out) return cross_validate(assigned, *options.leave_out);
  std::vector<PredictedTiming> rows(assigned.timings.size());
  for (std::size_t i = 0; i < rows.size(); ++i)
    rows[i] = predict_timing(assigned.timings[i], assigned.clusters[assigned.cluster_indices[i]]);
  return rows;
}

/// Interpolates linearly between the two nearest values, as `numpy.percentile` does by default.
double percentile(const std::vector<double>& sorted, double fraction) {
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   position - std::floor(position));
}

ErrorSummary overall_errors(const std::vector<PredictedTiming>& rows) {
  std::vector<double> errors(rows.size());
  std::ranges::transform(rows, errors.begin(), &PredictedTiming::relative_error);
  return summarise_errors(std::move(errors));
}

}  // namespace

ErrorSummary summarise_errors(std::vector<double> relative_errors) {
  for (double& error : relative_errors) error = 100 * std::abs(error);
  std::ranges::sort(relative_errors);
  return {percentile(relative_errors, 0.5), percentile(relative_errors, 0.9)};
}

void check_measured_time(const Timing& timing) {
  // Written this way round, the test also refuses NaN.
  if (!(timing.seconds > 0)) internal::refuse("the time is {} s; use more than 0", timing.seconds);
}

const Cluster& cluster_named_by(const Timing& timing, std::span<const Cluster> known) {
  return *internal::with_error_context(
      timing.place, [&] { return &internal::find_named(known, timing.cluster, "cluster"); });
}

// The indices are all 0, which assigns every timing to the one cluster.
Accuracy::Accuracy(std::span<const Timing> timings, const Cluster& cluster,
                   const AccuracyOptions& options)
    : rows_(std::make_shared<const std::vector<PredictedTiming>>(
          predict_all({timings, {cluster}, std::vector<std::size_t>(timings.size())}, options))) {}

Accuracy::Accuracy(std::span<const Timing> timings, std::span<const Cluster> clusters,
                   const AccuracyOptions& options)
    : rows_(std::make_shared<const std::vector<PredictedTiming>>(
          predict_all(assign_by_name(timings, clusters), options))) {}

double Accuracy::predicted_seconds(std::size_t index) const {
  return rows_->at(index).predicted_seconds;
}

double Accuracy::median_error_percent() const { return overall_errors(*rows_).median_percent; }

double Accuracy::p90_error_percent() const { return overall_errors(*rows_).p90_percent; }

}  // namespace twinrank::simulate
