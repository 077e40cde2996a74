// Each constant of each cluster is its starting value times two factors: one that it shares with a
// wide class of clusters, and one for its near kin. So a cluster with few timings borrows from
// others.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "cost/calibration/placed_run.h"
#include "cost/calibration/robust_fit.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::simulate {
namespace {

using internal::Family;
using internal::Setting;

/// The wide class, and the near kin.
std::array<std::string, 2> kin_of(const Cluster& cluster, Family family) {
  const std::string& architecture = cluster.gpu.architecture;
  if (family == Family::nvlink) return {"", architecture};
  if (family == Family::network) return {cluster.fabric, cluster.fabric + "/" + architecture};
  return {architecture, cluster.gpu.name};
}

struct Sample {
  PlacedRun run;
  double seconds;
  std::size_t cluster;
};

struct Constant {
  std::size_t cluster;
  Setting setting;
  /// What it was given as, and what its factors multiply.
  double original;
  double start;
  /// Each is in units of its spread.
  std::array<std::size_t, 2> parameters;
  std::array<double, 2> spreads;

  double& value() const { return *std::get<double*>(setting.field); }
};

/// Fits some families of constants, in place.
class Fitter {
 public:
  Fitter(std::vector<Cluster>& clusters, std::span<const Sample> samples,
         const std::set<Family>& families)
      : clusters_(clusters), samples_of_(clusters.size()) {
    for (const Sample& sample : samples) {
      if (!families.contains(sample.run.family())) continue;
      samples_of_[sample.cluster].push_back(samples_.size());
      samples_.push_back(&sample);
    }
    for (std::size_t cluster = 0; cluster < clusters.size(); ++cluster) {
      for (const Setting& setting : internal::settings_of(clusters[cluster])) {
        if (setting.prior && families.contains(setting.prior->family))
          add_constant(cluster, setting, *setting.prior);
      }
    }
  }

  void fit() {
    if (samples_.empty()) return;
    const std::vector<double> values =
        fit_robustly({parameters_.size(), [&](const auto& trial) { return errors(trial); },
                      [&](const auto& trial) { return slopes(trial); }});
    apply(values);
    for (const Constant& constant : constants_) {
      if (values[constant.parameters[0]] == 0) {
        constant.value() = constant.original;
      } else {
        clusters_[constant.cluster].sources[std::string(constant.setting.key)] = Source::fitted;
      }
    }
  }

 private:
  void add_constant(std::size_t cluster, const Setting& setting, const internal::Prior& prior) {
    const double original = *std::get<double*>(setting.field);
    // No factor can move an ideal constant.
    const double start = std::isnormal(original) ? original : prior.value;
    Constant constant{cluster, setting, original,
                      start,   {},      {prior.shared_spread, prior.own_spread}};
    const std::array<std::string, 2> kin = kin_of(clusters_[cluster], prior.family);
    for (std::size_t level = 0; level < kin.size(); ++level) {
      const std::string name = fmt::format("{} {} {}", setting.key, level, kin.at(level));
      constant.parameters.at(level) =
          parameters_.try_emplace(name, parameters_.size()).first->second;
    }
    constants_.push_back(constant);
  }

  void apply(const std::vector<double>& values) const {
    for (const Constant& constant : constants_) {
      const double exponent = (values[constant.parameters[0]] * constant.spreads[0]) +
                              (values[constant.parameters[1]] * constant.spreads[1]);
      constant.value() = std::min(constant.start * std::exp(exponent), constant.setting.range.most);
    }
  }

  double error_of(const Sample& sample) const {
    return std::log(sample.run.seconds(clusters_[sample.cluster]) / sample.seconds);
  }

  std::vector<double> errors(const std::vector<double>& values) const {
    apply(values);
    std::vector<double> all(samples_.size());
    std::ranges::transform(samples_, all.begin(),
                           [&](const Sample* sample) { return error_of(*sample); });
    return all;
  }

  // It steps down, since a constant may be at its upper limit.
  std::vector<std::vector<double>> slopes(const std::vector<double>& values) const {
    constexpr double kStep = -1e-4;
    const std::vector<double> base = errors(values);
    std::vector all(parameters_.size(), std::vector<double>(base.size()));
    for (const Constant& constant : constants_) {
      const double value = std::exchange(constant.value(), constant.value() * std::exp(kStep));
      for (const std::size_t i : samples_of_[constant.cluster]) {
        const double slope = (error_of(*samples_[i]) - base[i]) / kStep;
        all[constant.parameters[0]][i] = slope * constant.spreads[0];
        all[constant.parameters[1]][i] = slope * constant.spreads[1];
      }
      constant.value() = value;
    }
    return all;
  }

  std::vector<Cluster>& clusters_;
  std::vector<const Sample*> samples_;
  std::vector<std::vector<std::size_t>> samples_of_;
  std::vector<Constant> constants_;
  std::map<std::string, std::size_t> parameters_;
};

Sample sample_of(const Timing& timing, const Cluster& cluster, std::size_t index) {
  return internal::placed(timing.place, [&] {
    if (!(timing.seconds > 0))
      internal::refuse("the time is {} s; use more than 0", timing.seconds);
    return Sample{PlacedRun(timing.run, cluster), timing.seconds, index};
  });
}

/// A cluster counts as measured wherever its near kin were.
void add_coverage(std::vector<Cluster>& clusters, std::span<const Sample> samples) {
  for (Cluster& cluster : clusters) {
    for (const Family family : {Family::nvlink, Family::network}) {
      Usage usage;
      for (const Sample& sample : samples) {
        if (kin_of(clusters[sample.cluster], family) == kin_of(cluster, family))
          sample.run.add_to(usage);
      }
      usage.add_to(cluster, family == Family::network);
    }
  }
}

}  // namespace

std::vector<Cluster> calibrate(std::span<const Measured> clusters) {
  std::vector<Cluster> fitted;
  std::vector<Sample> samples;
  for (const auto& [cluster, timings] : clusters) {
    internal::check_cluster(cluster);
    for (const Timing& timing : timings)
      samples.push_back(sample_of(timing, cluster, fitted.size()));
    fitted.push_back(cluster);
  }
  Fitter(fitted, samples, {Family::gemm}).fit();
  Fitter(fitted, samples, {Family::attention}).fit();
  Fitter(fitted, samples, {Family::nvlink, Family::network}).fit();
  add_coverage(fitted, samples);
  return fitted;
}

Cluster without_calibration(Cluster cluster) {
  for (const Setting& setting : internal::settings_of(cluster)) {
    if (!setting.prior || internal::source_of(cluster, setting.key) != Source::fitted) continue;
    *std::get<double*>(setting.field) = setting.prior->value;
    cluster.sources[std::string(setting.key)] = Source::assumed;
  }
  cluster.measured_on_nvlink.clear();
  cluster.measured_on_network.clear();
  return cluster;
}

}  // namespace twinrank::simulate
