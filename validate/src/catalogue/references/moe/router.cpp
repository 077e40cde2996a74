// A router's scores, weights and gradients in float64. Each value is a Noisy, which also holds the
// variance of the rounding error that correct code has. Applying a Roundoff adds variance, and
// leaves the value exact.

#include "catalogue/references/moe/router.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "catalogue/references/error_model.h"

namespace twinrank::validate::references {
namespace {

/// What renormalising adds to the sum of the chosen scores.
constexpr double kRenormalisingEpsilon = 1e-20;

}  // namespace

RouterSettings RouterSettings::of(const Parameters& parameters) {
  return {.top_k = parameters.integer("top_k"),
          .is_sigmoid = parameters.text("scoring_func") == "sigmoid",
          .norm_topk_prob = parameters.flag("norm_topk_prob"),
          .routed_scaling_factor = parameters.number("routed_scaling_factor"),
          .n_group = parameters.integer("n_group"),
          .topk_group = parameters.integer("topk_group")};
}

double RouterSettings::weight_per_score(double score_sum) const {
  return routed_scaling_factor / (norm_topk_prob ? score_sum + kRenormalisingEpsilon : 1);
}

TokenScores::TokenScores(const RouterSettings& settings, std::vector<Noisy> logits,
                         Roundoff roundoff)
    : settings_(settings), roundoff_(roundoff), logits_(std::move(logits)) {
  if (settings.is_sigmoid) {
    apply_sigmoid();
  } else {
    apply_softmax();
  }
}

void TokenScores::apply_sigmoid() {
  for (const Noisy logit : logits_) {
    scores_.push_back(roundoff_(sigmoid(logit)));
    own_variances_.push_back(scores_.back().variance);
  }
}

void TokenScores::apply_softmax() {
  const Roundoff float32 = Roundoff::of(DType::float32);
  const double largest = std::ranges::max(logits_, {}, &Noisy::value).value;
  double sum = 0;
  for (const Noisy logit : logits_) sum += std::exp(logit.value - largest);

  // Each probability first gets only the error of its own logit.
  for (const Noisy logit : logits_) {
    const double p = std::exp(logit.value - largest) / sum;
    // Subtracting the largest logit rounds once more. A masked logit of -infinity has no error.
    const double variance = logit.variance + float32.variance_at(largest - logit.value);
    scores_.push_back({p, p == 0 ? 0 : square(p) * variance});
    own_variances_.push_back(roundoff_(scores_.back()).variance);
    denominator_variance_ += scores_.back().variance;
  }
  // The denominator is a float32 sum with one term for each expert.
  const Roundoff output_roundoff = roundoff_ + (float32 * static_cast<double>(experts()));
  for (Noisy& p : scores_) {
    // The derivative of log p[e] by logit j is (j == e) - p[j]. So with v the logits' variances,
    // Var(log p[e]) = sum over j of p[j]^2 v[j], plus (1 - 2 p[e]) v[e].
    const double variance =
        (square(p.value) * denominator_variance_) + ((1 - (2 * p.value)) * p.variance);
    p = output_roundoff({p.value, std::max(0.0, variance)});
  }
}

std::vector<Noisy> TokenScores::selection_scores(std::span<const double> bias) const {
  std::vector<Noisy> result(experts());
  for (std::int64_t e = 0; e < experts(); ++e) {
    result[e] = {score(e), own_variances_[e]};
    // The denominator scales all scores alike, which changes their order only beside a bias.
    if (!bias.empty()) {
      result[e] = roundoff_(result[e] + Noisy{bias[e], square(score(e)) * denominator_variance_});
    }
  }
  return result;
}

Noisy TokenScores::scaled(Noisy x) const {
  const double factor = settings_.routed_scaling_factor;
  return factor == 1 ? x : roundoff_(x * Noisy{factor});
}

std::vector<Noisy> TokenScores::unscaled_weights(const Choice& chosen) const {
  std::vector<Noisy> weights(experts());
  if (!settings_.norm_topk_prob) {
    for (const std::int64_t e : chosen) weights[e] = scores_[e];
    return weights;
  }
  Noisy sum{kRenormalisingEpsilon};
  for (const std::int64_t e : chosen) sum = sum + Noisy{score(e), own_variances_[e]};
  // The sum is accumulated in float32 and then rounded, and so is the quotient.
  const Roundoff sum_and_quotient =
      (roundoff_ * 2) + (Roundoff::of(DType::float32) * static_cast<double>(chosen.size()));
  for (const std::int64_t e : chosen) {
    // The derivative of q[e] by score j is ((j == e) - q[e]) / sum. A softmax's denominator
    // cancels.
    const double q = score(e) / sum.value;
    const double variance = (square(q) * sum.variance) + ((1 - (2 * q)) * own_variances_[e]);
    weights[e] = sum_and_quotient({q, std::max(0.0, variance) / square(sum.value)});
  }
  return weights;
}

std::vector<Noisy> TokenScores::weights(const Choice& chosen) const {
  std::vector<Noisy> weights = unscaled_weights(chosen);
  for (const std::int64_t e : chosen) weights[e] = scaled(weights[e]);
  return weights;
}

/// With q the renormalised scores and g their gradients, the gradient of log score[e] is
/// q[e] (g[e] - mean), where mean is the sum over j of q[j] g[j].
TokenScores::LogScoreGradients TokenScores::renormalising_backward(
    const Choice& chosen, std::span<const Noisy> grad) const {
  const std::vector<Noisy> q = unscaled_weights(chosen);
  double mean = 0;
  for (const std::int64_t j : chosen) mean += q[j].value * grad[j].value;

  // Autograd rounds each term of the mean three times, in two divisions and a product. It then
  // rounds the mean, which also carries the rounding of the scores' sum.
  double mean_rounding = (roundoff_ * 2).variance_at(mean);
  double mean_inherited = 0;
  for (const std::int64_t j : chosen) {
    mean_rounding += (roundoff_ * 3).variance_at(q[j].value * grad[j].value);
    // The q sum to 1, so their errors move the mean only as far as the g differ from it.
    mean_inherited +=
        (square(q[j].value) * grad[j].variance) + (q[j].variance * square(grad[j].value - mean));
  }
  // The results sum to nearly 0 whatever errors q and g came with, so only this step's own
  // roundings reach their sum.
  LogScoreGradients result{.each = std::vector<Noisy>(experts()), .sum = {0, mean_rounding}};
  for (const std::int64_t e : chosen) {
    // g[e] is also a term of the mean, which cancels part of its error.
    const double inherited = mean_inherited + ((1 - (2 * q[e].value)) * grad[e].variance);
    const double rounding = mean_rounding + roundoff_.variance_at(grad[e].value);
    result.each[e] = q[e] * roundoff_({grad[e].value - mean, std::max(0.0, inherited) + rounding});
    result.sum = result.sum + (roundoff_ * 2)({result.each[e].value}) +
                 Noisy{0, roundoff_.variance_at(q[e].value * grad[e].value)};
  }
  return result;
}

std::vector<Noisy> TokenScores::logit_gradients(const Choice& chosen,
                                                std::span<const Noisy> grad_weights) const {
  std::vector<Noisy> grad(experts());
  for (const std::int64_t e : chosen) grad[e] = scaled(grad_weights[e]);

  if (settings_.norm_topk_prob) {
    // The derivative of log score[e] by logit j is (j == e) - score[j] for a softmax. For a sigmoid
    // it is 1 - score[e], if j == e.
    const LogScoreGradients by_log = renormalising_backward(chosen, grad);
    for (std::int64_t e = 0; e < experts(); ++e) {
      grad[e] = roundoff_(settings_.is_sigmoid ? by_log.each[e] * (Noisy{1} - scores_[e])
                                               : by_log.each[e] - (by_log.sum * scores_[e]));
    }
  } else if (settings_.is_sigmoid) {
    for (const std::int64_t e : chosen) {
      grad[e] = roundoff_(grad[e] * scores_[e] * (Noisy{1} - scores_[e]));
    }
  } else {
    Noisy mean;
    for (const std::int64_t e : chosen) mean = mean + roundoff_(grad[e] * scores_[e]);
    for (std::int64_t e = 0; e < experts(); ++e) grad[e] = roundoff_(scores_[e] * (grad[e] - mean));
  }
  return grad;
}

}  // namespace twinrank::validate::references
