#pragma once

// A few tokens of an MoE whose output is wrong, with every expert's output for each. The experts do
// not depend on the router, so any router can then be tried on those tokens at little cost.

#include <cstdint>
#include <optional>
#include <vector>

#include "catalogue/hints/alternatives.h"
#include "catalogue/references/moe/output_fit.h"
#include "twinrank/validate/rounding.h"

namespace twinrank::validate::hints {

struct SampledToken {
  references::TokenScores scores(const references::RouterSettings& settings) const {
    return {settings, logits, router_roundoff};
  }

  /// Whether the token was picked for its large error, which makes it unfit for averages.
  bool is_among_worst = false;
  std::vector<Noisy> logits;
  Roundoff router_roundoff;
  /// Empty if none was declared.
  std::vector<double> correction_bias;
  /// Fits the stored output as a sum of routed experts alone.
  references::OutputFit without_shared;
  /// Fits what remains after the shared expert, if one was declared.
  std::optional<references::OutputFit> with_shared;
};

/// Half of the sample is the tokens whose stored `out` is furthest from twinrank's, so that a
/// feature shows even if it changes few tokens. The other half is spread over the other tokens.
std::vector<SampledToken> sample_moe_tokens(const Evidence& evidence, const Rounding& rounding);

/// The median of some tokens' values, with its variance. Unlike a mean, it ignores the few tokens
/// whose near ties went another way. There must be at least one value, and no NaN.
Noisy estimate_median(std::vector<double> values);

}  // namespace twinrank::validate::hints
