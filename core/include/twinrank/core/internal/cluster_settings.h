#pragma once

// The one list of a Cluster's settings, with each setting's key, unit and valid range. The reader
// and writer of cluster files, the range check and calibration all use this list.

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "twinrank/core/internal/cluster_extension.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::internal {

/// The kind of measurement that a constant is fitted to. Calibration fits the families in this
/// order.
enum class Family : std::uint8_t {
  gemm,
  scaled_gemm,
  experts,
  attention,
  cudnn,
  fa2,
  nvlink,
  network,
  deepep
};

/// The log-normal prior of a constant that calibration fits to measurements, centred on `value`.
struct Prior {
  Family family;
  double value;
  /// A spread is a standard deviation of the constant's logarithm. `shared_spread` is for the
  /// offset from `value` that all clusters of one GPU architecture or fabric share, and
  /// `own_spread` is for one cluster's further offset.
  double shared_spread;
  double own_spread;
};

/// The values that a numeric setting may have. `most` is always allowed.
struct Range {
  double least = 0;
  double most = kUnlimited;
  bool least_is_allowed = true;
};

struct Setting {
  /// The key in a cluster file, such as "gpu.memory".
  std::string key;
  std::variant<double*, int*, bool*, std::string*, RankOrder*, AttentionLibrary*> field;
  Unit unit = Unit::none;
  Range range;
  /// Present only for the constants that calibration fits.
  std::optional<Prior> prior;

  /// If the value is out of range, returns the remedy for an error message: "use 1 or more".
  std::optional<std::string> complaint() const;
  /// The value as a cluster file writes it, without quotes.
  std::string text() const;
};

/// Every setting. Each `field` points into `cluster`, which must outlive the list.
std::vector<Setting> settings_of(Cluster& cluster);

/// Throws InputError for a setting that is out of range, or that contradicts another.
void check_cluster(const Cluster& cluster);

// How cluster files spell the values of these enumerations, in enumerator order.
std::vector<std::string> family_names();
std::vector<std::string> attention_library_names();
std::vector<std::string> rank_order_names();
std::vector<std::string> slow_part_names();
std::vector<std::string> source_names();

Family family_of(AttentionLibrary library);
/// The family's name in `family_names`.
std::string family_name(Family family);
/// What a family's timings are of, for messages: "FP8 and FP4 GEMMs".
std::string_view timed_operations(Family family, const Cluster& cluster);

/// For when a family's constants or hardware change. That also voids the errors of the families
/// whose formulas use them.
void forget_fit_error(Cluster& cluster, Family family);

/// The median error that the cluster's fit left in each family, and in brackets the 90th
/// percentile: "GEMMs 5% (16%), network collectives unknown".
std::string fit_error_text(const Cluster& cluster, const std::vector<Family>& families);

/// Where a setting's value came from. A key that the cluster does not list counts as `given`.
Source source_of(const Cluster& cluster, std::string_view key);

}  // namespace twinrank::internal
