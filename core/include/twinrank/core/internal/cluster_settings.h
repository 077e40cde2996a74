#pragma once

// A cluster's fields by name. Reading, writing, checking and fitting all go by this one list.

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::internal {

/// What a constant is fitted to. In the order in which they are fitted.
enum class Family : std::uint8_t { gemm, attention, nvlink, network };

/// What is expected of a constant before any measurement. Spreads are of its logarithm.
struct Prior {
  Family family;
  double value;
  /// How far off it may be for a whole kind of cluster, and for one cluster among its kind.
  double shared_spread;
  double own_spread;
};

struct Range {
  double least = 0;
  double most = kUnlimited;
  bool least_is_allowed = true;
};

struct Setting {
  /// As in a file: "gpu.memory".
  std::string_view key;
  std::variant<double*, int*, bool*, std::string*, RankOrder*> field;
  Unit unit = Unit::none;
  Range range;
  /// Only for those that calibration fits.
  std::optional<Prior> prior;

  /// The remedy, if its number is out of range.
  std::optional<std::string> complaint() const;
  /// As a file has it, without quotes.
  std::string text() const;
};

/// They point into the cluster.
std::vector<Setting> settings_of(Cluster& cluster);

/// Throws InputError for figures that cannot be used.
void check_cluster(const Cluster& cluster);

// The words for these enumerations' values, in order.
std::vector<std::string> rank_order_names();
std::vector<std::string> slow_part_names();
std::vector<std::string> source_names();

Source source_of(const Cluster& cluster, std::string_view key);

}  // namespace twinrank::internal
