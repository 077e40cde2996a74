#pragma once

// The reference for the arithmetic of an MoE router, one token at a time: from logits to scores,
// from scores to routing weights, and back to the logits' gradients. top_k.h chooses the experts.

#include <cstdint>
#include <span>
#include <vector>

#include "judge/roundoff.h"
#include "twinrank/core/parameters.h"

namespace twinrank::validate::references {

/// The experts that one token is routed to, in any order.
using Choice = std::vector<std::int64_t>;

/// The parameters that describe a router. docs/algorithms.md defines them.
struct RouterSettings {
  static RouterSettings of(const Parameters& parameters);

  /// Whether the groups divide that many experts, and allow at least top_k of them.
  bool suits(std::int64_t experts) const {
    return experts % n_group == 0 && topk_group <= n_group &&
           top_k <= experts / n_group * topk_group;
  }
  /// The factor that turns each chosen score into a weight, given the sum of the chosen scores.
  double weight_per_score(double score_sum) const;

  bool operator==(const RouterSettings&) const = default;

  std::int64_t top_k = 1;
  bool is_sigmoid = false;
  bool norm_topk_prob = false;
  double routed_scaling_factor = 1;
  std::int64_t n_group = 1;
  std::int64_t topk_group = 1;
};

/// One token's scores: the softmax or the sigmoid of its logits. Every vector that goes in or comes
/// out has one entry for each expert.
class TokenScores {
 public:
  /// `roundoff` is the error of one operation in the router.
  TokenScores(const RouterSettings& settings, std::vector<Noisy> logits, Roundoff roundoff);

  const RouterSettings& settings() const { return settings_; }
  Roundoff roundoff() const { return roundoff_; }
  std::int64_t experts() const { return std::ssize(scores_); }
  double logit(std::int64_t expert) const { return logits_[expert].value; }
  double score(std::int64_t expert) const { return scores_[expert].value; }

  /// What the top-k compares: the scores plus `bias`, which may be empty. The variances leave out
  /// any error that cannot change the order.
  std::vector<Noisy> selection_scores(std::span<const double> bias) const;
  /// The routing weights, which are 0 for the experts that are not `chosen`.
  std::vector<Noisy> weights(const Choice& chosen) const;
  std::vector<Noisy> logit_gradients(const Choice& chosen,
                                     std::span<const Noisy> grad_weights) const;

 private:
  /// The gradients of the scores' logarithms, and their sum.
  struct LogScoreGradients {
    std::vector<Noisy> each;
    Noisy sum;
  };

  void apply_softmax();
  void apply_sigmoid();
  Noisy scaled(Noisy x) const;
  /// The weights before the scaling factor.
  std::vector<Noisy> unscaled_weights(const Choice& chosen) const;
  LogScoreGradients renormalising_backward(const Choice& chosen, std::span<const Noisy> grad) const;

  RouterSettings settings_;
  Roundoff roundoff_;
  std::vector<Noisy> logits_;
  std::vector<Noisy> scores_;
  /// The part of each score's variance that is independent of the other scores. The rest comes
  /// from the softmax's denominator, which has the relative variance `denominator_variance_`.
  std::vector<double> own_variances_;
  double denominator_variance_ = 0;
};

}  // namespace twinrank::validate::references
