#include "cost/calibration/hardware_check.h"

#include <algorithm>
#include <array>
#include <map>

#include "cost/calibration/placed_run.h"
#include "cost/calibration/predicted_timing.h"
#include "cost/network/topology.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

using internal::Family;
using internal::Setting;

/// Sites with the same hardware differ by less than this factor in their large transfers.
constexpr double kMostRateMismatch = 1.25;
/// The presets' fits leave less than this, even over several sites.
constexpr double kMostResidualPercent = 20;

/// A fitted efficiency, and the hardware keys whose rate it scales.
struct ScaledRate {
  Family family;
  const char* efficiency_key;
  const char* hardware_keys;
  /// Healthy hardware is well above this efficiency.
  double least_efficiency;
};

const char* port_key(const Cluster& cluster) {
  return internal::has_nvlink(cluster) ? "nvlink_bandwidth" : "gpu.host_bandwidth";
}

std::array<ScaledRate, 7> scaled_rates(const Cluster& cluster) {
  return {{{Family::gemm, "gemm.efficiency", "gpu.tensor_rate", 0.4},
           {Family::gemm, "gpu.memory_efficiency", "gpu.memory_bandwidth", 0.4},
           {Family::attention, "attention.efficiency", "gpu.tensor_rate", 0.2},
           {Family::cudnn, "cudnn.efficiency", "gpu.tensor_rate", 0.2},
           {Family::fa2, "fa2.efficiency", "gpu.tensor_rate", 0.1},
           {Family::nvlink, "nvlink.efficiency", port_key(cluster), 0.55},
           {Family::network, "network.efficiency", "nic_bandwidth or nics_per_node", 0.55}}};
}

/// The hardware keys that a family's timings depend on most.
std::string hardware_keys_of(Family family, const Cluster& cluster) {
  if (family == Family::network)
    return "nic_bandwidth, nics_per_node, nodes_per_nvlink_domain, oversubscription";
  if (family == Family::nvlink)
    return fmt::format("{}, nvls, nodes_per_nvlink_domain", port_key(cluster));
  if (family == Family::deepep) return fmt::format("{}, nic_bandwidth", port_key(cluster));
  const bool may_be_fp4 = family == Family::scaled_gemm || family == Family::experts;
  return fmt::format("gpu.tensor_rate, {}gpu.memory_bandwidth, gpu.multiprocessors",
                     may_be_fp4 ? "gpu.fp4_speedup, " : "");
}

/// Timed operations, in the order of their measured times.
class TimedRuns {
 public:
  void add(double measured_seconds, PlacedRun run) {
    by_seconds_.emplace(measured_seconds, std::move(run));
  }
  bool empty() const { return by_seconds_.empty(); }
  double longest_seconds() const { return by_seconds_.rbegin()->first; }

  double median_error_percent(const Cluster& cluster) const {
    std::vector<double> errors;
    errors.reserve(by_seconds_.size());
    for (const auto& [seconds, run] : by_seconds_)
      errors.push_back((run.seconds(cluster) / seconds) - 1);
    return summarise_errors(std::move(errors)).median_percent;
  }

  /// The median of predicted / measured over the 20% of the timings that took longest, which a rate
  /// limits and not a latency.
  double ratio_of_longest(const Cluster& cluster) const {
    std::vector<double> ratios((by_seconds_.size() + 4) / 5);
    auto longest = by_seconds_.rbegin();
    for (double& ratio : ratios) {
      ratio = longest->second.seconds(cluster) / longest->first;
      ++longest;
    }
    std::ranges::sort(ratios);
    return ratios[ratios.size() / 2];
  }

 private:
  std::multimap<double, PlacedRun> by_seconds_;
};

class HardwareCheck {
 public:
  HardwareCheck(Cluster fitted, HardwareDoubts& doubts)
      : fitted_(std::move(fitted)), doubts_(doubts) {}

  void check_family(Family family, const TimedRuns& runs) {
    const double ratio = runs.ratio_of_longest(fitted_);
    for (const ScaledRate& rate : scaled_rates(fitted_)) {
      if (rate.family == family) check_rate(rate, ratio);
    }
    if (family == Family::network) check_nics(runs, ratio);
    check_residuals(family, runs.median_error_percent(fitted_), ratio);
  }

  /// `runs` are on several nodes of one NVLink domain. A fit would put the cost of a network
  /// between those nodes into NVLink's constants, so this goes by the prediction before the fit.
  void check_domain(const TimedRuns& runs, const Cluster& start) {
    constexpr double kLeastSlowdown = 1.4;
    const double slowdown = 1 / runs.ratio_of_longest(start);
    if (slowdown < kLeastSlowdown) return;
    warn(
        "collectives across nodes are {:.1f} times as slow as NVLink should be, so the topology's "
        "nodes_per_nvlink_domain is likely wrong; use 1 if these nodes share no NVLink domain",
        slowdown);
  }

 private:
  template <typename... Arguments>
  void warn(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    doubts_.warnings.push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  void check_rate(const ScaledRate& rate, double ratio) {
    // An efficiency of 1 that explains the timings within their noise is hardware at its line rate.
    constexpr double kExplained = 1.1;
    const Setting& efficiency = *std::ranges::find(settings_, rate.efficiency_key, &Setting::key);
    const double value = *std::get<double*>(efficiency.field);
    if (value < rate.least_efficiency) {
      warn("{} fell to {}, so {} is likely too high, or the hardware is not healthy",
           efficiency.key, efficiency.text(), rate.hardware_keys);
    } else if (value >= efficiency.range.most && ratio > kExplained) {
      doubts_.is_contradicted |= ratio > kMostRateMismatch;
      warn(
          "{} ended at its bound of 1, and the longest {} are still {:.2f} times as fast as "
          "predicted; {} is likely too low",
          efficiency.key, timed_operations(rate.family, fitted_), ratio, rate.hardware_keys);
    }
  }

  /// NICs that are declared too fast leave no residual if the sends' own efficiency makes up for
  /// them, or if NVLink is then taken to be the limit.
  void check_nics(const TimedRuns& runs, double ratio) {
    constexpr double kLeastSendEfficiency = 0.55;
    constexpr double kBandwidthBoundSeconds = 1e-3;
    if (fitted_.network.send_efficiency < kLeastSendEfficiency) {
      warn("network.send_efficiency fell to {:.2f}, so nic_bandwidth may be too high",
           fitted_.network.send_efficiency);
    }
    Cluster halved = fitted_;
    halved.network.efficiency /= 2;
    if (runs.longest_seconds() > kBandwidthBoundSeconds &&
        runs.ratio_of_longest(halved) < kMostRateMismatch * ratio) {
      warn(
          "the NICs limit none of the longest timings, so the fit cannot tell whether "
          "nic_bandwidth is right; also time a large all-to-all");
    }
  }

  void check_residuals(Family family, double median_percent, double ratio) {
    constexpr double kHopelessSlowdown = 4;
    if (median_percent <= kMostResidualPercent && std::max(ratio, 1 / ratio) <= kMostRateMismatch)
      return;
    doubts_.is_contradicted |= 1 / ratio > kHopelessSlowdown;
    warn(
        "the fit leaves {} off by {:.0f}% at the median, and the longest of them by {:+.0f}%; "
        "check {}, and the timings' units",
        timed_operations(family, fitted_), median_percent, 100 * (ratio - 1),
        hardware_keys_of(family, fitted_));
  }

  /// A copy, because `settings_of` needs a cluster that it could modify.
  Cluster fitted_;
  std::vector<Setting> settings_ = internal::settings_of(fitted_);
  HardwareDoubts& doubts_;
};

bool spans_nodes(const Timing& timing, const Cluster& cluster) {
  const auto* run = std::get_if<CollectiveRun>(&timing.run);
  return run != nullptr &&
         run->ranks > (run->ranks_per_node > 0 ? run->ranks_per_node : ranks_per_node(cluster));
}

}  // namespace

HardwareDoubts check_hardware(const Cluster& start, const Cluster& fitted,
                              std::span<const Timing> timings) {
  std::map<Family, TimedRuns> by_family;
  TimedRuns across_nodes_of_a_domain;
  for (const Timing& timing : timings) {
    const PlacedRun run = place_run(timing, fitted);
    by_family[run.family].add(timing.seconds, run);
    if (run.family == Family::nvlink && spans_nodes(timing, fitted))
      across_nodes_of_a_domain.add(timing.seconds, run);
  }
  HardwareDoubts doubts;
  HardwareCheck check(fitted, doubts);
  if (!across_nodes_of_a_domain.empty()) check.check_domain(across_nodes_of_a_domain, start);
  for (const auto& [family, runs] : by_family) check.check_family(family, runs);
  return doubts;
}

}  // namespace twinrank::simulate
