// The search for the experts that explain a token's "claimed" output, which is the output of the
// code under test. A "deviation" is the standard deviation of the error that rounding gives.

#include "catalogue/references/moe/output_fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

namespace twinrank::validate::references {
namespace {

double mean_product(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / static_cast<double>(a.size());
}

/// The root mean square of the values, with the mean of the variances.
Noisy typical_element(std::span<const Noisy> elements) {
  Noisy sums;
  for (const Noisy element : elements) sums = sums + Noisy{square(element.value), element.variance};
  const auto count = static_cast<double>(elements.size());
  return {std::sqrt(sums.value / count), sums.variance / count};
}

/// The choices in which one of `replacements` takes the place of one of `droppable`.
std::vector<Choice> single_swaps(const Choice& chosen, std::span<const std::int64_t> droppable,
                                 std::span<const std::int64_t> replacements) {
  std::vector<Choice> swaps;
  for (std::size_t place = 0; place < chosen.size(); ++place) {
    if (!has_expert(droppable, chosen[place])) continue;
    for (const std::int64_t expert : replacements) {
      if (!has_expert(chosen, expert)) swaps.emplace_back(chosen)[place] = expert;
    }
  }
  return swaps;
}

/// Whether rounding could lead to the decision. Experts on which the rivals differ do not count.
bool is_permitted(const Decision& decision, const TopK& top_k) {
  Choice taken = decision.chosen;
  std::vector<std::int64_t> undecided;
  for (const Choice& rival : decision.rivals) {
    const auto [dropped, replacement] = std::ranges::mismatch(decision.chosen, rival);
    std::erase(taken, *dropped);
    undecided.insert(undecided.end(), {*dropped, *replacement});
  }
  return top_k.permits(taken, undecided);
}

}  // namespace

OutputFit::OutputFit(std::vector<std::int64_t> experts, const Matrix& outputs,
                     std::span<const Noisy> target, const Precision& precision)
    : columns_(outputs.columns),
      experts_(std::move(experts)),
      slots_(std::ranges::max(experts_) + 1),
      products_(outputs.rows, std::vector<double>(outputs.rows)),
      target_size_(typical_element(target)),
      roundoff_(precision.float32_then(Rounding::Place::layers) +
                Roundoff::of(precision.narrow_type())) {
  const auto values_of = [&](std::int64_t slot) {
    return std::span(outputs.values).subspan(slot * outputs.columns, outputs.columns);
  };
  std::vector<double> target_values(target.size());
  std::ranges::transform(target, target_values.begin(), &Noisy::value);
  for (std::int64_t a = 0; a < outputs.rows; ++a) {
    slots_[experts_[a]] = a;
    sizes_.push_back(typical_element(outputs.row(a)));
    products_with_target_.push_back(mean_product(values_of(a), target_values));
    for (std::int64_t b = 0; b <= a; ++b) {
      products_[a][b] = products_[b][a] = mean_product(values_of(a), values_of(b));
    }
  }
}

bool OutputFit::covers(const Choice& chosen) const {
  return std::ranges::all_of(chosen, [&](std::int64_t e) { return has_expert(experts_, e); });
}

/// Adds an expert to `sums`, which are those of the `present` experts.
OutputFit::Sums OutputFit::with_expert(Sums sums, const TokenScores& scores,
                                       std::span<const std::int64_t> present,
                                       std::int64_t added) const {
  const double score = scores.score(added);
  const std::vector<double>& products = products_[slots_[added]];
  sums.scores += score;
  sums.with_target += score * products_with_target_[slots_[added]];
  sums.squares += square(score) * products[slots_[added]];
  for (const std::int64_t e : present) {
    sums.squares += 2 * score * scores.score(e) * products[slots_[e]];
  }
  return sums;
}

OutputFit::Sums OutputFit::sums_of(const TokenScores& scores,
                                   std::span<const std::int64_t> experts) const {
  Sums sums;
  for (std::size_t i = 0; i < experts.size(); ++i) {
    sums = with_expert(sums, scores, experts.first(i), experts[i]);
  }
  return sums;
}

double OutputFit::squared_error(const TokenScores& scores, const Sums& sums, double factor) const {
  factor *= scores.settings().weight_per_score(sums.scores);
  // The terms cancel for a good fit. float64's error then stays below float32's variance.
  return std::abs(square(target_size_.value) - (2 * factor * sums.with_target) +
                  (square(factor) * sums.squares));
}

double OutputFit::misfit(const TokenScores& scores, const Choice& chosen, double factor) const {
  const std::vector<Noisy> weights = scores.weights(chosen);
  double variance = target_size_.variance;
  for (const std::int64_t e : chosen) {
    variance += roundoff_(Noisy{factor} * weights[e] * sizes_[slots_[e]]).variance;
  }
  const double error = squared_error(scores, sums_of(scores, chosen), factor);
  return error == 0 ? 0 : error / variance;
}

double OutputFit::error_with_any_weights(const TokenScores& scores, const Choice& chosen) const {
  // Least squares, by refitting one weight at a time. That converges quickly, since the experts'
  // outputs are nearly orthogonal.
  constexpr int kPasses = 16;
  double squared_residual = square(target_size_.value);
  std::vector<double> with_residual = products_with_target_;
  for (int pass = 0; pass < kPasses; ++pass) {
    for (const std::int64_t expert : chosen) {
      const std::int64_t slot = slots_[expert];
      if (products_[slot][slot] == 0) continue;
      const double step = with_residual[slot] / products_[slot][slot];
      squared_residual -= step * with_residual[slot];
      for (const std::int64_t other : chosen) {
        with_residual[slots_[other]] -= step * products_[slot][slots_[other]];
      }
    }
  }
  const Sums sums = sums_of(scores, chosen);
  const double weight_per_score = scores.settings().weight_per_score(sums.scores);
  return std::sqrt(std::abs(squared_residual) / (square(weight_per_score) * sums.squares));
}

double OutputFit::best_factor(const TokenScores& scores, const Choice& chosen) const {
  const Sums sums = sums_of(scores, chosen);
  return sums.with_target / (scores.settings().weight_per_score(sums.scores) * sums.squares);
}

/// Applies the swap that reduces the error most, and returns whether there was one. A swap must
/// gain at least 1%, so that the search ends and does not follow noise.
bool OutputFit::apply_best_swap(const TokenScores& scores, Choice& chosen,
                                std::span<const std::int64_t> certain) const {
  const Choice before = chosen;
  double least_error = 0.99 * squared_error(scores, sums_of(scores, before));
  for (std::size_t place = 0; place < before.size(); ++place) {
    if (has_expert(certain, before[place])) continue;
    Choice kept = before;
    std::erase(kept, before[place]);
    const Sums sums = sums_of(scores, kept);
    for (const std::int64_t expert : experts_) {
      if (has_expert(before, expert)) continue;
      const double error = squared_error(scores, with_expert(sums, scores, kept, expert));
      if (error < least_error) {
        least_error = error;
        chosen = before;
        chosen[place] = expert;
      }
    }
  }
  return chosen != before;
}

Choice OutputFit::improved(const TokenScores& scores, Choice chosen,
                           std::span<const std::int64_t> certain) const {
  // Errors at the level of float64's own rounding could make the swaps go round in a circle.
  for (std::size_t swaps = 0; swaps < 4 * chosen.size(); ++swaps) {
    if (!apply_best_swap(scores, chosen, certain)) break;
  }
  return chosen;
}

std::vector<Noisy> routed_part(const Array& out, std::int64_t token,
                               std::span<const Noisy> shared) {
  std::vector<Noisy> part(shared.size());
  for (std::int64_t i = 0; i < std::ssize(part); ++i) {
    // The claimed output was rounded to its own type, which may be narrower than the tokens'.
    const Noisy claimed{out.number_at((token * out.shape()[-1]) + i)};
    part[i] = Roundoff::of(out.dtype())(claimed) - shared[i];
  }
  return part;
}

bool Decision::allows(std::int64_t expert) const {
  const auto has_it = [&](const Choice& choice) { return has_expert(choice, expert); };
  return has_it(chosen) || std::ranges::any_of(rivals, has_it);
}

Decision leave_undecided(const Candidates& candidates) {
  return {candidates.best,
          single_swaps(candidates.best, candidates.droppable, candidates.challengers)};
}

Decision decide_near_ties(const TokenScores& scores, const TopK& top_k,
                          const Candidates& candidates, const OutputFit& fit) {
  // A near tie between groups changes several experts at once, and single swaps may not find the
  // way there. So the search starts again from random roundings, until a fit is good.
  constexpr int kMostStarts = 128;
  const std::vector<std::int64_t> contested = candidates.contested();
  const std::vector<std::int64_t> certain = candidates.certain();

  Decision best{.chosen = candidates.best};
  double least_misfit = OutputFit::kLargestMisfit;
  internal::Random random(/*seed=*/0);
  std::set<std::set<std::int64_t>> tried;
  for (int start = 0; start < kMostStarts && least_misfit > OutputFit::kGoodMisfit; ++start) {
    const Choice first = start == 0 ? candidates.best : top_k.sample(random);
    if (!fit.covers(first) || !tried.emplace(first.begin(), first.end()).second) continue;
    Decision found{.chosen = fit.improved(scores, first, certain)};
    const double misfit = fit.misfit(scores, found.chosen);
    if (std::isnan(misfit) || misfit >= least_misfit) continue;
    // An expert with a small weight hardly changes the output, so several choices may fit. All are
    // kept, because the experts' own gradients do depend on the choice.
    for (Choice& rival : single_swaps(found.chosen, contested, contested)) {
      if (fit.misfit(scores, rival) <= OutputFit::kLargestMisfit) {
        found.rivals.push_back(std::move(rival));
      }
    }
    if (is_permitted(found, top_k)) {
      best = std::move(found);
      least_misfit = misfit;
    }
  }
  return best;
}

}  // namespace twinrank::validate::references
