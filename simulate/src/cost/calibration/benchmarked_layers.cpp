#include "cost/calibration/benchmarked_layers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "cost/prices/kernels.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::simulate {
namespace {

using internal::ExpertsRun;
using internal::Precision;

/// How many tokens each expert gets.
using ExpertRows = std::vector<std::int64_t>;

/// The size of an activation that is not an operand of a GEMM.
constexpr double kActivationBytes = 2;

trace::Gemm gemm_in(Precision precision) {
  const DType dtype = precision == Precision::unscaled ? DType::bfloat16 : DType::float8_e4m3fn;
  return {.a_dtype = dtype,
          .b_dtype = dtype,
          .block_scaled = precision == Precision::fp8_block,
          .nvfp4 = precision == Precision::nvfp4};
}

double uniform_fraction(internal::Random& random) {
  constexpr std::int64_t kSteps = 1 << 30;
  return static_cast<double>(random.below(kSteps)) / kSteps;
}

/// Draws from the density x^-exponent between 1 and `most`, by inverting its distribution function.
double power_law_draw(double exponent, double most, internal::Random& random) {
  const double power = 1 - exponent;
  const double fraction = uniform_fraction(random);
  if (std::abs(power) < 1e-6) return std::pow(most, fraction);
  return std::pow(std::lerp(1, std::pow(most, power), fraction), 1 / power);
}

/// Each expert's mean number of tokens. They add up to `tokens` x `top_k`.
std::vector<double> mean_loads(const ExpertsRun& run, internal::Random& random) {
  const auto tokens = static_cast<double>(run.tokens);
  std::vector<double> loads(run.experts, 1);
  for (double& load : loads) {
    if (run.power_law) load = power_law_draw(*run.power_law, std::max(tokens, 2.0), random);
  }
  // A token chooses an expert at most once. What that limit cuts off goes to the other experts, in
  // a few rounds.
  for (int round = 0; round < 5; ++round) {
    const double scale =
        tokens * static_cast<double>(run.top_k) / std::reduce(loads.begin(), loads.end());
    for (double& load : loads) load = std::min(load * scale, tokens);
  }
  return loads;
}

std::int64_t total_rows(const ExpertRows& rows) { return std::reduce(rows.begin(), rows.end()); }

/// The experts of the rank that gets the most tokens in one random routing.
ExpertRows busiest_rank(const ExpertsRun& run, internal::Random& random) {
  const std::vector<double> loads = mean_loads(run, random);
  const std::int64_t local_experts = run.experts / run.ep;
  std::vector<ExpertRows> ranks(run.ep);
  // Rounding the running total keeps the sum, also where most experts get less than one token.
  double total = uniform_fraction(random);
  for (std::int64_t expert = 0; expert < run.experts; ++expert) {
    const double before = std::floor(total);
    total += loads[expert];
    ranks[expert / local_experts].push_back(static_cast<std::int64_t>(std::floor(total) - before));
  }
  return *std::ranges::max_element(ranks, {}, total_rows);
}

/// A timing does not say which routing it drew, so this takes the median of a few.
ExpertRows typical_busiest_rank(const ExpertsRun& run) {
  internal::Random random(/*seed=*/0);
  std::vector<ExpertRows> routings(run.power_law ? 15 : 1);
  for (ExpertRows& rows : routings) rows = busiest_rank(run, random);
  std::ranges::stable_sort(routings, {}, total_rows);
  return routings[routings.size() / 2];
}

trace::Gemm grouped_gemm(Precision precision, const ExpertRows& rows, std::int64_t n,
                         std::int64_t k) {
  std::map<std::int64_t, std::int64_t> experts_by_rows;
  for (const std::int64_t m : rows) ++experts_by_rows[m];
  trace::Gemm gemm = gemm_in(precision);
  gemm.grouped = true;
  for (const auto& [m, count] : experts_by_rows) gemm.problems.push_back({m, n, k, count});
  return gemm;
}

}  // namespace

double scaled_linear_seconds(const internal::ScaledGemmRun& run, const Cluster& cluster) {
  const internal::ScaledGemmModel& model = scaled_gemm_model(cluster, run.precision);
  trace::Gemm gemm = gemm_in(run.precision);
  gemm.problems = {{run.m, run.n, run.k}};
  const double cast_bytes = static_cast<double>(run.m) * static_cast<double>(run.k) *
                            (kActivationBytes + element_bytes_in(run.precision));
  return model.cast_seconds + streaming_seconds(cluster.gpu, model.cast_passes * cast_bytes) +
         gemm_seconds(gemm, cluster);
}

ExpertsLayer::ExpertsLayer(const ExpertsRun& run) {
  const ExpertRows rows = typical_busiest_rank(run);
  const std::int64_t intermediate = internal::divide_up(run.intermediate, run.etp);
  gate_and_up_ = grouped_gemm(run.precision, rows, 2 * intermediate, run.hidden);
  down_ = grouped_gemm(run.precision, rows, run.hidden, intermediate);
  // The permutation and the activation each read two activations for each operand that they write:
  // a token and its result, or the gate and the up projection. Then each token's sum is written.
  const double row_bytes = static_cast<double>(run.hidden + intermediate) *
                           ((2 * kActivationBytes) + element_bytes_in(run.precision));
  other_kernels_bytes_ =
      (static_cast<double>(total_rows(rows)) * row_bytes) +
      (static_cast<double>(run.tokens) * static_cast<double>(run.hidden) * kActivationBytes);
}

double ExpertsLayer::seconds(const Cluster& cluster) const {
  const internal::ExpertsModel& model = cluster.extension->experts;
  return model.layer_seconds +
         streaming_seconds(cluster.gpu, model.layer_passes * other_kernels_bytes_) +
         gemm_seconds(gate_and_up_, cluster) + gemm_seconds(down_, cluster);
}

}  // namespace twinrank::simulate
