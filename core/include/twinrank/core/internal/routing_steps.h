#pragma once

// The settings of an MoE's routing operations, and the scalar steps that the CPU and CUDA kernels
// share. docs/arithmetic.md defines the steps. A *choice* is one of a token's top-k experts.

#include <cstdint>

#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::internal {

/// The names are those of Hugging Face's config.json. The defaults give a plain softmax and top-k.
struct RouterSettings {
  /// Whether an expert's score is its logit's sigmoid, and not the softmax over all experts.
  bool sigmoid = false;
  bool norm_topk_prob = false;
  float routed_scaling_factor = 1;
  std::int64_t n_group = 1;
  std::int64_t topk_group = 1;

  TWINRANK_HOST_DEVICE bool limits_groups() const { return topk_group < n_group; }
  /// Whether the gradient is that of the softmax over all experts. Every other router's gradient
  /// comes from `ChoiceGradients`.
  bool is_plain_softmax() const { return !sigmoid && !norm_topk_prob; }
};

/// One token's choices, best first, and its scores for all experts.
struct Choices {
  const float* scores = nullptr;
  const std::int32_t* experts = nullptr;
  std::int64_t top_k = 0;

  TWINRANK_HOST_DEVICE float score(std::int64_t choice) const { return scores[experts[choice]]; }

  TWINRANK_HOST_DEVICE float score_sum() const {
    float sum = 0;
    for (std::int64_t choice = 0; choice < top_k; ++choice) sum += score(choice);
    return sum;
  }

  /// What the scores are divided by. As in DeepSeek-V3, a tiny addend keeps scores that are all 0
  /// from giving NaN.
  TWINRANK_HOST_DEVICE float divisor(const RouterSettings& settings) const {
    return settings.norm_topk_prob ? score_sum() + 1e-20F : 1;
  }
};

/// The gradients of one token's logits, for a router that renormalises or has sigmoid scores.
class ChoiceGradients {
 public:
  /// `grad_weights` has an entry for each choice.
  TWINRANK_HOST_DEVICE ChoiceGradients(const RouterSettings& settings, const Choices& choices,
                                       const float* grad_weights)
      : settings_(settings),
        choices_(choices),
        grad_weights_(grad_weights),
        divisor_(choices.divisor(settings)) {
    if (!settings.norm_topk_prob) return;
    shortfall_ = (divisor_ - choices.score_sum()) / divisor_;
    for (std::int64_t m = 0; m < choices.top_k; ++m) {
      softmax_term_ = portable::fma(share(m), gradient(m), softmax_term_);
    }
    softmax_term_ *= shortfall_;
  }

  TWINRANK_HOST_DEVICE float of_choice(std::int64_t choice) const {
    const float score = choices_.score(choice);
    const float by_log_score = share(choice) * centered_gradient(choice);
    return settings_.sigmoid ? by_log_score * (1 - score) : by_log_score - (score * softmax_term_);
  }

  TWINRANK_HOST_DEVICE float of_unchosen(std::int64_t expert) const {
    return settings_.sigmoid ? 0 : 0 - (choices_.scores[expert] * softmax_term_);
  }

 private:
  TWINRANK_HOST_DEVICE float share(std::int64_t choice) const {
    return choices_.score(choice) / divisor_;
  }

  TWINRANK_HOST_DEVICE float gradient(std::int64_t choice) const {
    return grad_weights_[choice] * settings_.routed_scaling_factor;
  }

  /// Renormalising subtracts the weighted mean of the gradients. The differences are taken first,
  /// which avoids cancellation when one share is close to 1.
  TWINRANK_HOST_DEVICE float centered_gradient(std::int64_t choice) const {
    const float own = gradient(choice);
    if (!settings_.norm_topk_prob) return own;
    float chain = 0;
    for (std::int64_t m = 0; m < choices_.top_k; ++m) {
      chain = portable::fma(share(m), own - gradient(m), chain);
    }
    return portable::fma(shortfall_, own, chain);
  }

  RouterSettings settings_;
  Choices choices_;
  const float* grad_weights_;
  float divisor_;
  /// By how much the shares fall short of adding up to 1. Only tiny scores make this more than 0.
  float shortfall_ = 0;
  /// What the softmax's denominator, which renormalising all but cancels, takes from a gradient.
  float softmax_term_ = 0;
};

/// The position of a choice that has no row.
constexpr std::int64_t kNoRow = -1;

/// Consecutive runs of experts, such as those of each node or of each rank, to which tokens go.
struct Destinations {
  std::int64_t count = 0;
  std::int64_t experts_each = 1;
  std::int64_t first_expert = 0;

  /// The destination of a token's choice, given all of the token's `experts`. The result is `count`
  /// if no destination holds the expert, or if a better choice already takes the token there.
  TWINRANK_HOST_DEVICE std::int64_t of_choice(const std::int32_t* experts,
                                              std::int64_t choice) const {
    const std::int64_t offset = experts[choice] - first_expert;
    if (offset < 0 || offset >= count * experts_each) return count;
    const std::int64_t destination = experts_each == 1 ? offset : offset / experts_each;
    const std::int64_t first = first_expert + (destination * experts_each);
    for (std::int64_t better = 0; better < choice; ++better) {
      if (experts[better] >= first && experts[better] < first + experts_each) return count;
    }
    return destination;
  }
};

}  // namespace twinrank::internal
