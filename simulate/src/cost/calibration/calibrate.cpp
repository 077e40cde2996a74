// Fits the cost model's constants to timings, for several clusters at once.
//
// The model is hierarchical. Each constant of each cluster is
//
//   start * exp(broad_sigma * u + narrow_sigma * v)
//
// where u is shared by a broad group of clusters and v by a narrow group. For a GEMM constant, the
// broad group has the same GPU architecture, and the narrow group has the same GPU. The optimiser
// fits every u and v, each with a standard normal prior, so a cluster with few timings of its own
// follows the other clusters in its groups. The sigmas are the standard deviations of the
// constant's logarithm, which its Prior gives as `shared_spread` and `own_spread`.
//
// A *family* is the constants that one kind of timing is used to fit: those of GEMMs, of attention,
// of NVLink, of the network, and so on.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "cost/calibration/placed_run.h"
#include "cost/calibration/predicted_timing.h"
#include "cost/calibration/robust_fit.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::simulate {
namespace {

using internal::Family;
using internal::Setting;

/// The names of the broad and the narrow group in which the cluster shares this family's constants.
/// For the links within a node, the broad group is all clusters with NVLink, or all without.
std::array<std::string, 2> sharing_groups(const Cluster& cluster, Family family) {
  const std::string& architecture = cluster.gpu.architecture;
  if (family == Family::nvlink) return {internal::port_name(cluster), architecture};
  if (family == Family::network) return {cluster.fabric, cluster.fabric + "/" + architecture};
  return {architecture, cluster.gpu.name};
}

/// A timing, ready to be predicted many times.
struct Sample {
  PlacedRun run;
  double measured_seconds;
  /// An index into the clusters being fitted.
  std::size_t cluster;
};

/// One constant of one cluster.
struct FittedConstant {
  std::size_t cluster;
  Setting setting;
  Family family;
  /// The value before the fit, which is restored if no timing depends on the constant.
  double original;
  /// `start` in the formula above.
  double start;
  /// The indices of u and v among the optimiser's parameters, and the sigmas that multiply them.
  std::array<std::size_t, 2> parameters;
  std::array<double, 2> sigmas;

  double& value() const { return *std::get<double*>(setting.field); }
};

/// Fits the constants of the given families, changing the clusters in place.
class Fitter {
 public:
  Fitter(std::vector<Cluster>& clusters, std::span<const Sample> samples,
         const std::set<Family>& families)
      : clusters_(clusters), samples_of_(clusters.size()) {
    for (const Sample& sample : samples) {
      if (!families.contains(sample.run.family)) continue;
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
        fit_robustly({.parameter_count = parameters_.size(),
                      .errors = [&](const auto& trial) { return errors(trial); },
                      .jacobian = [&](const auto& trial) { return jacobian(trial); }});
    apply(values);
    for (const FittedConstant& constant : constants_) {
      // A parameter that no timing depends on has zero gradient, and so stays exactly 0.
      if (values[constant.parameters[0]] == 0) {
        constant.value() = constant.original;
      } else {
        clusters_[constant.cluster].sources[constant.setting.key] = Source::fitted;
        forget_fit_error(clusters_[constant.cluster], constant.family);
      }
    }
  }

 private:
  void add_constant(std::size_t cluster, const Setting& setting, const internal::Prior& prior) {
    const double original = *std::get<double*>(setting.field);
    // Multiplying cannot move a constant of 0 or infinity, so such a constant starts at its prior.
    const double start = std::isnormal(original) ? original : prior.value;
    FittedConstant constant{.cluster = cluster,
                            .setting = setting,
                            .family = prior.family,
                            .original = original,
                            .start = start,
                            .sigmas = {prior.shared_spread, prior.own_spread}};
    const std::array<std::string, 2> groups = sharing_groups(clusters_[cluster], prior.family);
    // Clusters in the same group get the same name, and so the same parameter.
    for (std::size_t i = 0; i < groups.size(); ++i) {
      const std::string name = fmt::format("{} {} {}", setting.key, i, groups.at(i));
      constant.parameters.at(i) = parameters_.try_emplace(name, parameters_.size()).first->second;
    }
    constants_.push_back(constant);
  }

  /// Sets every constant from the optimiser's parameters.
  void apply(const std::vector<double>& values) const {
    for (const FittedConstant& constant : constants_) {
      const double exponent = (values[constant.parameters[0]] * constant.sigmas[0]) +
                              (values[constant.parameters[1]] * constant.sigmas[1]);
      constant.value() = std::min(constant.start * std::exp(exponent), constant.setting.range.most);
    }
  }

  /// The log of the ratio treats twice too slow and twice too fast alike, at every scale of time.
  double error_of(const Sample& sample) const {
    return std::log(sample.run.seconds(clusters_[sample.cluster]) / sample.measured_seconds);
  }

  std::vector<double> errors(const std::vector<double>& values) const {
    apply(values);
    std::vector<double> all(samples_.size());
    std::ranges::transform(samples_, all.begin(),
                           [&](const Sample* sample) { return error_of(*sample); });
    return all;
  }

  /// The Jacobian, by finite differences in the log of each constant. The step is negative, because
  /// a constant may already be at its upper limit. Only one cluster's samples depend on a constant.
  std::vector<std::vector<double>> jacobian(const std::vector<double>& values) const {
    constexpr double kStep = -1e-4;
    const std::vector<double> base = errors(values);
    std::vector all(parameters_.size(), std::vector<double>(base.size()));
    for (const FittedConstant& constant : constants_) {
      const double value = constant.value();
      constant.value() = value * std::exp(kStep);
      for (const std::size_t i : samples_of_[constant.cluster]) {
        const double slope = (error_of(*samples_[i]) - base[i]) / kStep;
        all[constant.parameters[0]][i] = slope * constant.sigmas[0];
        all[constant.parameters[1]][i] = slope * constant.sigmas[1];
      }
      constant.value() = value;
    }
    return all;
  }

  std::vector<Cluster>& clusters_;
  std::vector<const Sample*> samples_;
  /// For each cluster, indices into `samples_`.
  std::vector<std::vector<std::size_t>> samples_of_;
  std::vector<FittedConstant> constants_;
  /// Each parameter's index, by a key that names the constant and the group that shares it.
  std::map<std::string, std::size_t> parameters_;
};

Sample sample_of(const Timing& timing, const Cluster& cluster, std::size_t index) {
  return internal::with_error_context(timing.place, [&] {
    check_measured_time(timing);
    return Sample{place_run(timing, cluster), timing.seconds, index};
  });
}

/// Records which collectives, node counts and sizes were measured, so that predictions outside that
/// range are flagged. A measurement counts for every cluster in the same narrow group.
void add_coverage(std::vector<Cluster>& clusters, std::span<const Sample> samples) {
  for (Cluster& cluster : clusters) {
    for (const Family family : {Family::nvlink, Family::network}) {
      Usage usage;
      for (const Sample& sample : samples) {
        if (sharing_groups(clusters[sample.cluster], family) == sharing_groups(cluster, family))
          usage.note(sample.run.usage);
      }
      usage.add_to(cluster, /*network_tier=*/family == Family::network);
    }
  }
}

/// Serving engines' kernels, to which the presets' generic attention is fitted, have no backward
/// pass. So the generic kernel takes the ratio of the two passes from cuDNN, unless it has its own.
void borrow_backward_efficiency(Cluster& cluster) {
  constexpr const char* kKey = "attention.backward_efficiency";
  if (internal::source_of(cluster, kKey) != Source::assumed ||
      internal::source_of(cluster, "cudnn.backward_efficiency") != Source::fitted) {
    return;
  }
  cluster.attention.backward_efficiency = cluster.extension->cudnn.backward_efficiency;
  cluster.sources[kKey] = Source::fitted;
}

/// Stores in each cluster the error that is left on that cluster's own timings, by family.
void add_fit_errors(std::vector<Cluster>& clusters, std::span<const Sample> samples) {
  std::map<std::pair<std::size_t, Family>, std::vector<double>> errors;
  for (const Sample& sample : samples) {
    errors[{sample.cluster, sample.run.family}].push_back(
        (sample.run.seconds(clusters[sample.cluster]) / sample.measured_seconds) - 1);
  }
  for (const auto& [key, relative_errors] : errors) {
    const auto [median, p90] = summarise_errors(relative_errors);
    clusters[key.first].extension->fit_errors[internal::family_name(key.second)] = {
        static_cast<int>(relative_errors.size()), median, p90};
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
  // Each family's formulas also use constants of earlier families, which its timings leave alone.
  for (const Family family : {Family::gemm, Family::scaled_gemm, Family::experts, Family::attention,
                              Family::cudnn, Family::fa2}) {
    Fitter(fitted, samples, {family}).fit();
  }
  // The two link families are fitted together, since a collective across nodes also uses NVLink.
  Fitter(fitted, samples, {Family::nvlink, Family::network}).fit();
  Fitter(fitted, samples, {Family::deepep}).fit();
  std::ranges::for_each(fitted, borrow_backward_efficiency);
  add_coverage(fitted, samples);
  add_fit_errors(fitted, samples);
  return fitted;
}

Cluster without_calibration(Cluster cluster) {
  for (const Setting& setting : internal::settings_of(cluster)) {
    if (!setting.prior || internal::source_of(cluster, setting.key) != Source::fitted) continue;
    *std::get<double*>(setting.field) = setting.prior->value;
    cluster.sources[setting.key] = Source::assumed;
  }
  cluster.measured_on_nvlink.clear();
  cluster.measured_on_network.clear();
  cluster.extension->fit_errors.clear();
  return cluster;
}

}  // namespace twinrank::simulate
