// Looks for two patterns in an MoE's wrong tokens. A token is "rerouted" if other experts give its
// output, which points to the router's choice. A token has an "extra term" if its output is the
// routed experts' sum plus something unrelated to that sum, which points to a shared expert.

#include "catalogue/hints/moe_symptoms.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace twinrank::validate::hints {
namespace {

/// One sampled token under one variant, with its near ties decided by the stored output.
class ExaminedToken {
 public:
  ExaminedToken(const SampledToken& token, const MoeVariant& variant)
      : fit_(&variant.fit_of(token)),
        scores_(token.scores(variant.router)),
        top_k_(scores_, variant.bias_of(token)),
        chosen_(decide_near_ties(scores_, top_k_, top_k_.candidates(), *fit_).chosen) {}

  bool is_wrong() const {
    return fit_->misfit(scores_, chosen_) > references::OutputFit::kLargestMisfit;
  }

  /// The factor by which the routed experts' sum fits the output, and the relative error that wrong
  /// weights cannot explain. The near ties go the way that fits best, even if no way fits well.
  std::pair<double, double> factor_and_error() const {
    const references::Candidates candidates = top_k_.candidates();
    references::Choice closest = fit_->improved(scores_, candidates.best, candidates.certain());
    if (!top_k_.permits(closest, /*undecided=*/{})) closest = candidates.best;
    return {fit_->best_factor(scores_, closest), fit_->error_with_any_weights(scores_, closest)};
  }

  /// Other experts that give the output. The search starts from the choices that random biases
  /// give, up to the size of the mean score.
  std::optional<references::Choice> find_other_choice() const {
    constexpr int kStarts = 32;
    double mean_score = 0;
    for (std::int64_t e = 0; e < scores_.experts(); ++e) mean_score += scores_.score(e);
    mean_score /= static_cast<double>(scores_.experts());
    internal::Random random(/*seed=*/0);
    for (int start = 0; start < kStarts; ++start) {
      references::Choice other = fit_->improved(
          scores_, top_k_.sample(random, mean_score * start / kStarts), /*certain=*/{});
      if (fit_->misfit(scores_, other) <= references::OutputFit::kGoodMisfit) return other;
    }
    return std::nullopt;
  }

  /// Whether the output shows an expert that only `other` has. If that expert's weight is tiny, the
  /// output may just lack one of the right experts.
  bool shows_new_expert(const references::Choice& other) const {
    references::Choice common = other;
    std::erase_if(common, [&](std::int64_t e) { return !references::has_expert(chosen_, e); });
    return fit_->misfit(scores_, common) > references::OutputFit::kLargestMisfit;
  }

 private:
  const references::OutputFit* fit_;
  references::TokenScores scores_;
  references::TopK top_k_;
  references::Choice chosen_;
};

/// The typical size of the tokens' extra term, relative to the routed experts' sum, if there is
/// such a term. The sum then fits the outputs with a factor of 1, whereas a sum of the wrong
/// experts fits with 0.
std::optional<double> extra_term_size(std::span<const SampledToken> sample,
                                      const MoeVariant& variant, bool experts_are_right) {
  std::vector<double> factors;
  std::vector<double> errors;
  for (const SampledToken& token : sample) {
    if (token.is_among_worst) continue;
    const auto [factor, error] = ExaminedToken(token, variant).factor_and_error();
    if (!std::isfinite(factor + error)) continue;
    factors.push_back(factor);
    errors.push_back(error);
  }
  // An error under 2% may be rounding, and a shared expert changes nearly every token.
  const auto changed = std::ranges::count_if(errors, [](double error) { return error >= 0.02; });
  if (4 * changed <= 3 * std::ssize(errors)) return std::nullopt;
  const double size = estimate_median(errors).value;
  const double factor = estimate_median(factors).value;
  // An unrelated term moves a token's factor by its size over sqrt(columns), and the median of n
  // tokens by 1.25 / sqrt(n) of that. The margin is 4 times as much, and some more for near ties.
  const auto elements =
      static_cast<double>(variant.fit_of(sample.front()).columns() * std::ssize(factors));
  const double margin = (5 * size / std::sqrt(elements)) + (0.1 * std::min(size, 1.0));
  const bool has_routed_sum =
      std::abs(factor - 1) <= margin && (experts_are_right || factor > margin);
  return has_routed_sum ? std::optional(size) : std::nullopt;
}

}  // namespace

bool explains_sample(std::span<const SampledToken> sample, const MoeVariant& variant) {
  return std::ranges::none_of(
      sample, [&](const SampledToken& token) { return ExaminedToken(token, variant).is_wrong(); });
}

std::optional<std::string> describe_rerouting(std::span<const SampledToken> sample,
                                              const MoeVariant& variant) {
  std::int64_t wrong = 0;
  std::int64_t rerouted = 0;
  bool has_new_expert = false;
  for (const SampledToken& sampled : sample) {
    const ExaminedToken token(sampled, variant);
    if (!token.is_wrong()) continue;
    ++wrong;
    if (const auto other = token.find_other_choice()) {
      ++rerouted;
      has_new_expert = has_new_expert || token.shows_new_expert(*other);
    }
  }
  // The search for other experts can miss them, so half of the wrong tokens is enough.
  if (!has_new_expert || 2 * rerouted < wrong) return std::nullopt;
  return fmt::format(
      "another choice of experts gives `out` for {} of the {} wrong tokens that were examined; {}",
      rerouted, wrong,
      variant.has_correction_bias
          ? "your router may use e_score_correction_bias, n_group or topk_group in another way"
          : "your router may have a selection bias, which twinrank takes as the input "
            "e_score_correction_bias, or may limit its groups in another way");
}

std::optional<std::string> describe_extra_term(std::span<const SampledToken> sample,
                                               const MoeVariant& variant, bool experts_are_right) {
  if (variant.has_shared_expert) return std::nullopt;
  const std::optional<double> size = extra_term_size(sample, variant, experts_are_right);
  if (!size) return std::nullopt;
  const bool is_ambiguous = *size < 0.25 && !experts_are_right;
  return fmt::format(
      "each token of `out` looks like the routed experts' sum plus another term, {:.2g} times as "
      "large; your layer may have a shared expert, which twinrank takes as the inputs "
      "shared_gate_proj_weight, shared_up_proj_weight and shared_down_proj_weight{}",
      *size, is_ambiguous ? "; a small error in every expert would look the same" : "");
}

}  // namespace twinrank::validate::hints
