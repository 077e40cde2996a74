// Tries every combination of a router's features on a sample of tokens. The scaling factor is not
// searched for, but fitted. A "misfit" is a token's mean squared error, as a multiple of the
// variance that rounding gives, and so is about 1 or less for the right variant.

#include "catalogue/hints/moe_routers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

namespace twinrank::validate::hints {
namespace {

using references::Choice;
using references::OutputFit;
using references::TokenScores;

constexpr std::int64_t kMostGroupsTried = 32;

/// One sampled token under one variant. A group limit changes only `chosen`.
struct TokenTrial {
  TokenTrial(const SampledToken& token, const MoeVariant& variant)
      : fit(&variant.fit_of(token)),
        scores(token.scores(variant.router)),
        top_k(scores, variant.bias_of(token)) {}

  double misfit(double factor) const { return fit->misfit(scores, chosen, factor); }

  const OutputFit* fit;
  TokenScores scores;
  references::TopK top_k;
  Choice chosen;
};

/// How badly the tokens fit, with their weights multiplied by `factor`. Each token's share is
/// capped, because even the right variant misses the tokens whose near ties went another way.
double loss_of(std::span<const TokenTrial> trials, double factor) {
  double loss = 0;
  for (const TokenTrial& trial : trials) {
    loss += std::log1p(std::fmin(trial.misfit(factor), OutputFit::kLargestMisfit));
  }
  return loss;
}

/// The decimal number with the fewest digits that is within `tolerance` of `value`.
double shortest_decimal(double value, double tolerance) {
  constexpr int kFloat32Digits = 9;
  for (int digits = 1; digits < kFloat32Digits; ++digits) {
    const double rounded = std::stod(fmt::format("{:.{}g}", value, digits));
    if (std::abs(rounded - value) <= tolerance) return rounded;
  }
  return value;
}

/// The routed_scaling_factor of the tokens that fit some factor, or nothing if there are none.
std::optional<double> fitted_scale(std::span<const TokenTrial> trials) {
  std::vector<double> scales;
  for (const TokenTrial& trial : trials) {
    const double factor = trial.fit->best_factor(trial.scores, trial.chosen);
    if (std::isnormal(static_cast<float>(factor)) &&
        trial.misfit(factor) <= OutputFit::kGoodMisfit) {
      scales.push_back(factor * trial.scores.settings().routed_scaling_factor);
    }
  }
  if (scales.empty()) return std::nullopt;
  const auto [scale, variance] = estimate_median(std::move(scales));
  // The code may also have rounded the factor itself. The tolerance is 4 times the larger error.
  const double rounding = std::sqrt(trials.front().scores.roundoff().variance_at(scale));
  return shortest_decimal(scale, 4 * std::max(std::sqrt(variance), rounding));
}

/// `declared` with each way to limit the groups, including the declared way and none.
std::vector<MoeVariant> with_each_group_limit(const MoeVariant& declared, std::int64_t experts) {
  std::vector<MoeVariant> variants = {declared};
  for (std::int64_t groups = 1; groups <= kMostGroupsTried; ++groups) {
    for (std::int64_t allowed = 1; allowed < std::max<std::int64_t>(groups, 2); ++allowed) {
      MoeVariant variant = declared;
      variant.router.n_group = groups;
      variant.router.topk_group = allowed;
      if (variant != declared && variant.router.suits(experts)) variants.push_back(variant);
    }
  }
  return variants;
}

/// Every combination of the features that are on or off. An undeclared input cannot be guessed.
std::vector<MoeVariant> with_each_toggle(const MoeVariant& declared) {
  std::vector<MoeVariant> variants = {declared};
  const auto add_each_with = [&](const auto& change) {
    for (MoeVariant variant : std::vector(variants)) {
      change(variant);
      variants.push_back(variant);
    }
  };
  add_each_with([](MoeVariant& v) { v.router.norm_topk_prob = !v.router.norm_topk_prob; });
  add_each_with([](MoeVariant& v) { v.router.is_sigmoid = !v.router.is_sigmoid; });
  if (declared.has_correction_bias)
    add_each_with([](MoeVariant& v) { v.has_correction_bias = false; });
  if (declared.has_shared_expert) add_each_with([](MoeVariant& v) { v.has_shared_expert = false; });
  return variants;
}

}  // namespace

std::vector<std::string> shared_expert_inputs() {
  return {"shared_gate_proj_weight", "shared_up_proj_weight", "shared_down_proj_weight"};
}

MoeVariant MoeVariant::of(const Problem& problem) {
  const auto some_rank_has = [&](const std::string& name) {
    return std::ranges::any_of(problem.inputs,
                               [&](const Arrays& rank) { return rank.contains(name); });
  };
  return {references::RouterSettings::of(problem.parameters),
          some_rank_has("e_score_correction_bias"), some_rank_has(shared_expert_inputs().front())};
}

Problem MoeVariant::applied_to(const Problem& declared) const {
  Problem problem =
      with_settings(declared, {{"scoring_func", router.is_sigmoid ? "sigmoid" : "softmax"},
                               {"norm_topk_prob", router.norm_topk_prob ? 1 : 0},
                               {"routed_scaling_factor", router.routed_scaling_factor},
                               {"n_group", router.n_group},
                               {"topk_group", router.topk_group}});
  for (Arrays& rank : problem.inputs) {
    if (!has_correction_bias) rank.erase("e_score_correction_bias");
    if (has_shared_expert) continue;
    for (const std::string& name : shared_expert_inputs()) rank.erase(name);
  }
  return problem;
}

std::span<const double> MoeVariant::bias_of(const SampledToken& token) const {
  return std::span(token.correction_bias)
      .first(has_correction_bias ? token.correction_bias.size() : 0);
}

const OutputFit& MoeVariant::fit_of(const SampledToken& token) const {
  return has_shared_expert && token.with_shared ? *token.with_shared : token.without_shared;
}

std::int64_t changed_features(const MoeVariant& a, const MoeVariant& b) {
  const std::initializer_list<bool> changes = {
      a.router.is_sigmoid != b.router.is_sigmoid,
      a.router.norm_topk_prob != b.router.norm_topk_prob,
      a.router.routed_scaling_factor != b.router.routed_scaling_factor,
      a.router.n_group != b.router.n_group || a.router.topk_group != b.router.topk_group,
      a.has_correction_bias != b.has_correction_bias,
      a.has_shared_expert != b.has_shared_expert};
  return std::ranges::count(changes, true);
}

std::vector<MoeVariant> ranked_variants(std::span<const SampledToken> sample,
                                        const MoeVariant& declared) {
  // A change must earn its place, by about a quarter of what explaining one more token gains.
  constexpr double kLossPerChange = 1;
  std::vector<std::pair<double, MoeVariant>> ranked;
  const auto consider = [&](const MoeVariant& variant, double loss) {
    loss += kLossPerChange * static_cast<double>(changed_features(variant, declared));
    ranked.emplace_back(loss, variant);
  };
  const double declared_scale = declared.router.routed_scaling_factor;
  for (const MoeVariant& toggled : with_each_toggle(declared)) {
    std::vector<TokenTrial> trials;
    for (const SampledToken& token : sample) trials.emplace_back(token, toggled);
    for (MoeVariant variant : with_each_group_limit(toggled, std::ssize(sample.front().logits))) {
      for (TokenTrial& trial : trials) trial.chosen = trial.top_k.best_with(variant.router);
      consider(variant, loss_of(trials, /*factor=*/1));
      if (const auto scale = fitted_scale(trials); scale && *scale != declared_scale) {
        variant.router.routed_scaling_factor = *scale;
        consider(variant, loss_of(trials, *scale / declared_scale));
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::vector<MoeVariant> variants;
  variants.reserve(ranked.size());
  for (const auto& [loss, variant] : ranked) variants.push_back(variant);
  return variants;
}

}  // namespace twinrank::validate::hints
