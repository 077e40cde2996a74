#include "cost/calibration/hardware_check.h"

#include <algorithm>
#include <array>
#include <map>

#include "cost/calibration/placed_run.h"
#include "cost/calibration/predicted_timing.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

using internal::Family;
using internal::Setting;

/// Sites with the same hardware differ by less than this factor in their large transfers.
constexpr double kMostRateMismatch = 1.25;
/// The presets' fits leave under half of this, even over several sites.
constexpr double kMostResidualPercent = 20;

/// A fitted efficiency, and the hardware keys whose rate it scales.
struct ScaledRate {
  Family family;
  const char* efficiency_key;
  const char* hardware_keys;
  /// Healthy hardware is well above this efficiency.
  double least_efficiency;
};

constexpr auto kScaledRates = std::to_array<ScaledRate>({
    {Family::gemm, "gemm.efficiency", "gpu.tensor_rate", 0.4},
    {Family::gemm, "gpu.memory_efficiency", "gpu.memory_bandwidth", 0.4},
    {Family::attention, "attention.efficiency", "gpu.tensor_rate", 0.2},
    {Family::cudnn, "cudnn.efficiency", "gpu.tensor_rate", 0.2},
    {Family::fa2, "fa2.efficiency", "gpu.tensor_rate", 0.1},
    {Family::nvlink, "nvlink.efficiency", "nvlink_bandwidth", 0.55},
    {Family::network, "network.efficiency", "nic_bandwidth or nics_per_node", 0.55},
});

/// The hardware keys that a family's timings depend on most.
const char* hardware_keys_of(Family family) {
  if (family == Family::network)
    return "nic_bandwidth, nics_per_node, nodes_per_nvlink_domain and oversubscription";
  if (family == Family::nvlink || family == Family::deepep)
    return "nvlink_bandwidth, nvls and nodes_per_nvlink_domain";
  return "gpu.tensor_rate, gpu.memory_bandwidth and gpu.multiprocessors";
}

/// The timings of one family, as pairs of the measured and the predicted time.
class Residuals {
 public:
  void add(double measured_seconds, double predicted_seconds) {
    ratios_by_seconds_.emplace(measured_seconds, predicted_seconds / measured_seconds);
  }

  ErrorSummary errors() const {
    std::vector<double> errors;
    errors.reserve(ratios_by_seconds_.size());
    for (const auto& [seconds, ratio] : ratios_by_seconds_) errors.push_back(ratio - 1);
    return summarise_errors(std::move(errors));
  }

  /// The median of predicted / measured over the longest fifth of the timings, which a rate limits
  /// and not a latency.
  double ratio_of_longest() const {
    std::vector<double> ratios((ratios_by_seconds_.size() + 4) / 5);
    auto longest = ratios_by_seconds_.rbegin();
    for (double& ratio : ratios) ratio = (longest++)->second;
    std::ranges::sort(ratios);
    return ratios[ratios.size() / 2];
  }

 private:
  std::multimap<double, double> ratios_by_seconds_;
};

void check_rate(const ScaledRate& rate, const Setting& efficiency, const Residuals& residuals,
                HardwareDoubts& doubts) {
  const double value = *std::get<double*>(efficiency.field);
  const double ratio = residuals.ratio_of_longest();
  if (value < rate.least_efficiency) {
    doubts.warnings.push_back(
        fmt::format("{} fell to {}, so {} is likely too high, or the hardware is not healthy",
                    efficiency.key, efficiency.text(), rate.hardware_keys));
  } else if (value >= efficiency.range.most && ratio > kMostRateMismatch) {
    doubts.is_contradicted = true;
    doubts.warnings.push_back(fmt::format(
        "{} ended at its bound of 1, and the longest {} are still {:.1f} times as fast as "
        "predicted; {} is likely too low",
        efficiency.key, internal::timed_operations(rate.family), ratio, rate.hardware_keys));
  } else if (value >= efficiency.range.most) {
    doubts.warnings.push_back(fmt::format("{} ended at its bound of 1, so {} may be too low",
                                          efficiency.key, rate.hardware_keys));
  }
}

void check_residuals(Family family, const Residuals& residuals, HardwareDoubts& doubts) {
  const double median_percent = residuals.errors().median_percent;
  const double ratio = residuals.ratio_of_longest();
  if (median_percent <= kMostResidualPercent && std::max(ratio, 1 / ratio) <= kMostRateMismatch)
    return;
  doubts.warnings.push_back(fmt::format(
      "the fit leaves {} off by {:.0f}% at the median, and the longest of them by {:+.0f}%; check "
      "{}, and that the timings are from one cluster",
      internal::timed_operations(family), median_percent, 100 * (ratio - 1),
      hardware_keys_of(family)));
}

}  // namespace

HardwareDoubts check_hardware(const Cluster& fitted, std::span<const Timing> timings) {
  std::map<Family, Residuals> by_family;
  for (const Timing& timing : timings) {
    const PlacedRun run = place_run(timing, fitted);
    by_family[run.family].add(timing.seconds, run.seconds(fitted));
  }
  // `settings_of` needs a cluster that it could modify.
  Cluster copy = fitted;
  const std::vector<Setting> settings = internal::settings_of(copy);
  HardwareDoubts doubts;
  for (const auto& [family, residuals] : by_family) {
    for (const ScaledRate& rate : kScaledRates) {
      if (rate.family != family) continue;
      check_rate(rate, *std::ranges::find(settings, rate.efficiency_key, &Setting::key), residuals,
                 doubts);
    }
    check_residuals(family, residuals, doubts);
  }
  return doubts;
}

}  // namespace twinrank::simulate
