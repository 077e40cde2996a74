// Chooses a token's experts in float64, and finds the near ties. Each score comes with the variance
// of its rounding error, and a "deviation" is a standard deviation. One expert or group "beats"
// another if rounding cannot reverse their order.

#include "catalogue/references/moe/top_k.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>
#include <utility>

namespace twinrank::validate::references {
namespace {

double with_nan_first(double value) { return std::isnan(value) ? HUGE_VAL : value; }

/// Even float64 gives equal scores to unequal logits, where a sigmoid saturates or a softmax
/// underflows. The logits then decide.
Ranking rank_experts(const TokenScores& scores, std::span<const double> bias) {
  std::vector<double> logits(scores.experts());
  for (std::int64_t e = 0; e < scores.experts(); ++e) logits[e] = scores.logit(e);
  return {scores.selection_scores(bias), logits};
}

std::vector<std::int64_t> joined(std::vector<std::int64_t> first,
                                 std::span<const std::int64_t> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Ranking::Ranking(std::vector<Noisy> scores, std::span<const double> tie_breakers)
    : scores_(std::move(scores)), order_(scores_.size()), places_(scores_.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, std::greater(), [&](std::int64_t i) {
    return std::pair(with_nan_first(scores_[i].value),
                     tie_breakers.empty() ? 0 : with_nan_first(tie_breakers[i]));
  });
  for (std::int64_t place = 0; place < std::ssize(order_); ++place) places_[order_[place]] = place;
}

bool Ranking::beats(std::int64_t a, std::int64_t b) const {
  // A Gaussian exceeds 5 deviations in one direction 3 times in 10 million.
  constexpr double kDeviations = 5;
  if (places_[a] >= places_[b]) return false;
  const Noisy gap = scores_[a] - scores_[b];
  const bool is_near_tie =
      std::isfinite(gap.value) && square(gap.value) <= square(kDeviations) * gap.variance;
  return !is_near_tie;
}

std::vector<std::int64_t> Candidates::all() const { return joined(best, challengers); }

std::vector<std::int64_t> Candidates::contested() const { return joined(droppable, challengers); }

std::vector<std::int64_t> Candidates::certain() const {
  std::vector<std::int64_t> experts = best;
  std::erase_if(experts, [&](std::int64_t expert) { return has_expert(droppable, expert); });
  return experts;
}

TopK::TopK(const TokenScores& scores, std::span<const double> bias)
    : TopK(scores.settings(), rank_experts(scores, bias), scores.roundoff()) {}

TopK::TopK(const RouterSettings& settings, Ranking experts, Roundoff roundoff)
    : settings_(settings),
      experts_(std::move(experts)),
      group_size_(std::ssize(experts_.order()) / settings.n_group),
      groups_(rank_groups(roundoff)) {}

/// A group scores the sum of its best two experts.
Ranking TopK::rank_groups(Roundoff roundoff) const {
  std::vector<Noisy> sums(settings_.n_group);
  std::vector<int> terms(settings_.n_group);
  for (const std::int64_t expert : experts_.order()) {
    const std::int64_t group = group_of(expert);
    if (++terms[group] <= 2) sums[group] = sums[group] + experts_.scores()[expert];
    if (terms[group] == 2) sums[group] = roundoff(sums[group]);
  }
  return {std::move(sums), /*tie_breakers=*/{}};
}

Choice TopK::best() const {
  std::vector<bool> is_allowed(settings_.n_group);
  for (const std::int64_t group : groups_.order() | std::views::take(settings_.topk_group)) {
    is_allowed[group] = true;
  }
  Choice chosen;
  for (const std::int64_t expert : experts_.order()) {
    if (std::ssize(chosen) == settings_.top_k) break;
    if (is_allowed[group_of(expert)]) chosen.push_back(expert);
  }
  return chosen;
}

std::vector<TopK::GroupStanding> TopK::group_standings() const {
  std::vector<GroupStanding> standings(settings_.n_group, GroupStanding::contested);
  for (std::int64_t group = 0; group < settings_.n_group; ++group) {
    const auto beats_it = [&](std::int64_t other) { return groups_.beats(other, group); };
    const auto loses_to_it = [&](std::int64_t other) { return groups_.beats(group, other); };
    if (std::ranges::count_if(groups_.order(), beats_it) >= settings_.topk_group) {
      standings[group] = GroupStanding::excluded;
    } else if (std::ranges::count_if(groups_.order(), loses_to_it) >=
               settings_.n_group - settings_.topk_group) {
      standings[group] = GroupStanding::included;
    }
  }
  return standings;
}

/// Whether fewer than top_k experts beat this one, if the contested groups go its way.
bool TopK::could_be_chosen(std::int64_t expert, std::span<const GroupStanding> standings) const {
  if (standings[group_of(expert)] == GroupStanding::excluded) return false;
  const auto must_compete = [&](std::int64_t group) {
    return group == group_of(expert) || standings[group] == GroupStanding::included;
  };
  std::int64_t ahead = 0;
  std::vector<std::int64_t> ahead_in_group(settings_.n_group);
  for (const std::int64_t other : experts_.order()) {
    if (other == expert) break;
    if (!experts_.beats(other, expert)) continue;
    ++ahead_in_group[group_of(other)];
    if (must_compete(group_of(other)) && ++ahead == settings_.top_k) return false;
  }
  // The remaining places go to the contested groups with the fewest experts ahead of this one.
  std::int64_t places = settings_.topk_group;
  std::vector<std::int64_t> counts;
  for (std::int64_t group = 0; group < settings_.n_group; ++group) {
    if (must_compete(group)) {
      --places;
    } else if (standings[group] == GroupStanding::contested) {
      counts.push_back(ahead_in_group[group]);
    }
  }
  std::ranges::sort(counts);
  for (std::int64_t i = 0; i < std::min(places, std::ssize(counts)); ++i) ahead += counts[i];
  return ahead < settings_.top_k;
}

Candidates TopK::candidates() const {
  const std::vector<GroupStanding> standings = group_standings();
  Candidates result{.best = best()};
  for (const std::int64_t expert : experts_.order()) {
    if (!has_expert(result.best, expert) && could_be_chosen(expert, standings)) {
      result.challengers.push_back(expert);
    }
  }
  for (const std::int64_t expert : result.best) {
    const bool may_lose_group = standings[group_of(expert)] != GroupStanding::included;
    const auto may_displace = [&](std::int64_t challenger) {
      return may_lose_group || !experts_.beats(expert, challenger);
    };
    if (std::ranges::any_of(result.challengers, may_displace)) result.droppable.push_back(expert);
  }
  return result;
}

Choice TopK::sample(internal::Random& random, double extra_deviation) const {
  std::vector<Noisy> scores = experts_.scores();
  for (Noisy& score : scores) {
    score.value += random.bell() * (std::sqrt(score.variance) + extra_deviation);
  }
  return TopK(settings_, Ranking(std::move(scores), /*tie_breakers=*/{}), Roundoff{}).best();
}

bool TopK::permits(std::span<const std::int64_t> taken,
                   std::span<const std::int64_t> undecided) const {
  // A group cannot have competed if it has an expert that was passed over for a worse one.
  std::vector<bool> could_compete(settings_.n_group, true);
  for (const std::int64_t expert : experts_.order()) {
    if (has_expert(taken, expert) || has_expert(undecided, expert)) continue;
    const auto is_worse = [&](std::int64_t other) { return experts_.beats(expert, other); };
    if (std::ranges::any_of(taken, is_worse)) could_compete[group_of(expert)] = false;
  }
  // The groups of the taken experts competed, and so did the best of the others that could.
  std::vector<bool> competed(settings_.n_group);
  for (const std::int64_t expert : taken) competed[group_of(expert)] = true;
  std::int64_t places = settings_.topk_group - std::ranges::count(competed, true);
  for (const std::int64_t group : groups_.order()) {
    if (competed[group] && !could_compete[group]) return false;
    if (!competed[group] && could_compete[group] && places > 0) {
      competed[group] = true;
      --places;
    }
  }
  const auto was_passed_over = [&](std::int64_t group) {
    return !competed[group] && std::ranges::any_of(groups_.order(), [&](std::int64_t other) {
      return competed[other] && groups_.beats(group, other);
    });
  };
  return places == 0 && std::ranges::none_of(groups_.order(), was_passed_over);
}

}  // namespace twinrank::validate::references
