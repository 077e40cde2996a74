// The float64 reference for an MoE router: the softmax, the top-k, and near ties, in which rounding
// could change the top-k. A near tie is resolved by swapping experts until their weighted outputs
// add up to the "claimed" output of the code under test. Each value comes with the variance of its
// rounding error, and a "deviation" is a standard deviation.

#include "catalogue/references/routing.h"

#include <algorithm>
#include <numeric>

namespace twinrank::validate::references {
namespace {

/// Measures how far a token's claimed output is from the sum of the chosen experts' contributions.
class OutputFit {
 public:
  OutputFit(std::span<const Route> routes, const Matrix& contributions,
            std::span<const double> claimed)
      : contributions_(&contributions), residual_(claimed.begin(), claimed.end()) {
    for (std::int64_t route = 0; route < contributions.rows; ++route) {
      for (std::int64_t i = 0; routes[route].is_chosen && i < contributions.columns; ++i) {
        residual_[i] -= contributions(route, i).value;
        variance_ += contributions(route, i).variance;
      }
    }
  }

  /// The squared L2 distance if route `taken` replaced route `dropped`.
  double distance_after_swap(std::int64_t dropped, std::int64_t taken) const {
    double sum = 0;
    for (std::int64_t i = 0; i < contributions_->columns; ++i) {
      sum += square(residual_[i] + (*contributions_)(dropped, i).value -
                    (*contributions_)(taken, i).value);
    }
    return sum;
  }

  /// The squared L2 distance for the present choice. Swapping a route with itself changes nothing.
  double distance() const { return distance_after_swap(0, 0); }

  /// Whether rounding can account for the distance. The limit is generous, because this test only
  /// picks the experts, and the judge then tests the output against that choice.
  bool explains(double squared_distance) const {
    constexpr double kDeviations = 8;
    return squared_distance <= square(kDeviations) * variance_;
  }

 private:
  const Matrix* contributions_;
  std::vector<double> residual_;
  double variance_ = 0;
};

/// Calls `use(dropped, taken)` for each pair of an uncertain chosen route and an unchosen route.
template <typename Use>
void for_each_swap(std::span<const Route> routes, const Use& use) {
  for (std::int64_t dropped = 0; dropped < std::ssize(routes); ++dropped) {
    if (routes[dropped].is_certain || !routes[dropped].is_chosen) continue;
    for (std::int64_t taken = 0; taken < std::ssize(routes); ++taken) {
      if (!routes[taken].is_chosen) use(dropped, taken);
    }
  }
}

/// Applies the swap that reduces the distance most, and returns whether there was one. A swap must
/// gain at least 1%, so that the search ends and does not follow noise.
bool apply_best_swap(std::span<Route> routes, const OutputFit& fit) {
  double nearest = fit.distance();
  std::pair<std::int64_t, std::int64_t> best{0, 0};
  for_each_swap(routes, [&](std::int64_t dropped, std::int64_t taken) {
    const double distance = fit.distance_after_swap(dropped, taken);
    if (distance < 0.99 * nearest) {
      best = {dropped, taken};
      nearest = distance;
    }
  });
  // If no swap gained enough, `best` still swaps route 0 with itself.
  std::swap(routes[best.first].is_chosen, routes[best.second].is_chosen);
  return best.first != best.second;
}

}  // namespace

Matrix softmax(const Matrix& logits, Roundoff roundoff) {
  const Roundoff float32 = Roundoff::of(DType::float32);
  Matrix p(logits.rows, logits.columns);
  for (std::int64_t token = 0; token < p.rows; ++token) {
    const auto row = std::span(logits.values).subspan(token * p.columns, p.columns);
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (const double logit : row) sum += std::exp(logit - largest);
    const auto probability = [&](std::int64_t expert) {
      return std::exp(row[expert] - largest) / sum;
    };
    // Subtracting the largest logit rounds once more. A masked logit of -infinity has no error.
    const auto logit_variance = [&](std::int64_t expert) {
      return probability(expert) == 0
                 ? 0
                 : logits(token, expert).variance + float32.variance_at(largest - row[expert]);
    };
    double denominator_variance = 0;
    for (std::int64_t e = 0; e < p.columns; ++e)
      denominator_variance += square(probability(e)) * logit_variance(e);
    // The denominator is a float32 sum with one term for each expert.
    const Roundoff output_roundoff = roundoff + (float32 * static_cast<double>(p.columns));
    for (std::int64_t e = 0; e < p.columns; ++e) {
      // The derivative of log p[e] by logit j is (j == e) - p[j]. So with v the logits' variances,
      // Var(log p[e]) = sum over j of p[j]^2 v[j], plus (1 - 2 p[e]) v[e].
      const double relative =
          std::max(0.0, denominator_variance + ((1 - (2 * probability(e))) * logit_variance(e)));
      p.set(token, e, output_roundoff({probability(e), square(probability(e)) * relative}));
    }
  }
  return p;
}

std::vector<Route> candidate_routes(const Matrix& logits, std::int64_t token, std::int64_t top_k,
                                    Roundoff roundoff) {
  std::vector<std::int64_t> order(logits.columns);
  std::iota(order.begin(), order.end(), 0);
  // A NaN logit ranks first, so that the NaN reaches the output.
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t expert) {
    const double logit = logits(token, expert).value;
    return std::isnan(logit) ? HUGE_VAL : logit;
  });
  const auto may_swap = [&](std::int64_t better, std::int64_t worse) {
    // The top-k may be taken on rounded probabilities. The relative error of each of the two
    // probabilities acts as an absolute error in its logit. A Gaussian exceeds 5 deviations in one
    // direction 3 times in 10 million.
    constexpr double kDeviations = 5;
    const Noisy gap = logits(token, order[better]) - logits(token, order[worse]);
    return std::isfinite(gap.value) &&
           square(gap.value) <= square(kDeviations) * (gap.variance + (2 * roundoff.relative));
  };
  // A chosen expert is uncertain if the best unchosen expert could overtake it. An unchosen expert
  // is a candidate if it could overtake the worst chosen expert.
  std::vector<Route> routes;
  for (std::int64_t position = 0; position < logits.columns; ++position) {
    if (position < top_k) {
      routes.push_back({.expert = order[position],
                        .is_chosen = true,
                        .is_certain = top_k == logits.columns || !may_swap(position, top_k)});
    } else if (may_swap(top_k - 1, position)) {
      routes.push_back({.expert = order[position], .is_chosen = false, .is_certain = false});
    }
  }
  return routes;
}

void resolve_near_tie(std::span<Route> routes, const Matrix& contributions,
                      std::span<const double> claimed) {
  // The greedy search works on a copy. If no choice fits, the float64 choice stays and counts as
  // certain, so that the output is judged against that choice.
  std::vector<Route> trial(routes.begin(), routes.end());
  while (apply_best_swap(trial, OutputFit(trial, contributions, claimed))) {
  }
  for (Route& route : routes) route.is_certain = true;
  const OutputFit fit(trial, contributions, claimed);
  if (!fit.explains(fit.distance())) return;

  for (std::size_t i = 0; i < routes.size(); ++i) routes[i].is_chosen = trial[i].is_chosen;
  // An expert with a small weight hardly changes the output, so several choices may fit. Those
  // routes stay uncertain, because the experts' own gradients do depend on the choice.
  for_each_swap(trial, [&](std::int64_t dropped, std::int64_t taken) {
    if (fit.explains(fit.distance_after_swap(dropped, taken))) {
      routes[dropped].is_certain = routes[taken].is_certain = false;
    }
  });
}

}  // namespace twinrank::validate::references
