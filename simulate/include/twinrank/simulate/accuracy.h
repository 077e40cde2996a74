#pragma once

// How far the cost model is from measured timings, and fitting one cluster with a check of the
// result. These are the library forms of `twinrank accuracy` and `twinrank calibrate`. See
// docs/calibration.md.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

struct PredictedTiming;

/// How cross-validation divides timings into folds.
enum class LeaveOut : std::uint8_t {
  /// One fold for each `Timing::site`.
  site,
  /// One fold for each number of ranks. Every timing must be a collective's.
  ranks,
  /// Five folds, with timing i in fold i % 5.
  fifth
};

struct AccuracyOptions {
  /// Cross-validates: each fold is predicted by clusters that were fitted to the other folds,
  /// starting from `without_calibration`. If absent, the clusters predict as they are.
  std::optional<LeaveOut> leave_out;
};

/// Predictions beside measured timings. A timing's error is |predicted / measured - 1|.
class Accuracy {
 public:
  /// Predicts every timing on `cluster`. Throws InputError if there are no timings, and with a
  /// timing's place if that timing cannot be predicted or belongs to no fold.
  Accuracy(std::span<const Timing> timings, const Cluster& cluster,
           const AccuracyOptions& options = {});
  /// Predicts each timing on the one of `clusters` that `Timing::cluster` names.
  Accuracy(std::span<const Timing> timings, std::span<const Cluster> clusters,
           const AccuracyOptions& options = {});

  /// The prediction for `timings[index]`.
  double predicted_seconds(std::size_t index) const;
  double median_error_percent() const;
  double p90_error_percent() const;

  /// A line for each timing, followed by `summary_text`.
  std::string text() const;
  /// The median and 90th percentile of the error, for each series of timings and for all of them.
  std::string summary_text() const;
  std::string json() const;

 private:
  std::shared_ptr<const std::vector<PredictedTiming>> rows_;
};

struct FitOptions {
  /// Starts from `without_calibration` instead of from the constants fitted earlier.
  bool afresh = false;
  /// The other clusters that timings may name, such as `data::cluster_presets()`.
  std::span<const Cluster> other_clusters;
};

/// One cluster fitted to timings, with the error before and after the fit.
class ClusterFit {
 public:
  /// Each element of `files` holds one file's timings, which count as measured on `start`. The
  /// exception is a file that names several clusters: rows that name neither `start` nor
  /// `start.base` are fitted to the cluster that they name, and affect `start` only if the two
  /// share a GPU architecture or a network fabric.
  ///
  /// Throws InputError if the fitted cluster's median error is over 100%, which points to wrong
  /// units or the wrong hardware.
  ClusterFit(const Cluster& start, std::span<const std::vector<Timing>> files,
             const FitOptions& options = {});

  const Cluster& cluster() const { return fitted_; }
  /// The accuracy on the cluster's own timings. Both are absent if the cluster has none.
  const std::optional<Accuracy>& before() const { return before_; }
  const std::optional<Accuracy>& after() const { return after_; }

  /// A sentence for each sign that the cluster's hardware is declared wrongly, with the keys to
  /// check: an efficiency at its bound or far too low, or a residual that stays large.
  const std::vector<std::string>& warnings() const { return warnings_; }
  /// Whether the timings are clearly faster than the declared hardware can be, or several times
  /// slower than any fit explains. The fitted cluster should then not be used.
  bool contradicts_hardware() const { return contradicts_hardware_; }

  /// The constants that changed, the residuals and the warnings.
  std::string text() const;
  std::string json() const;

 private:
  Cluster start_;
  Cluster fitted_;
  std::size_t own_timings_ = 0;
  std::optional<Accuracy> before_;
  std::optional<Accuracy> after_;
  std::vector<std::string> warnings_;
  bool contradicts_hardware_ = false;
};

}  // namespace twinrank::simulate
