#pragma once

// The reference for a router's choice of experts. When two experts' scores, or two groups' scores,
// nearly tie, rounding can change the top-k, and correct code may choose otherwise than float64
// does. So the reference also says which other choices are correct.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "catalogue/references/moe/router.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::validate::references {

/// Experts or groups, ordered by their scores.
class Ranking {
 public:
  /// A NaN ranks first, so that it reaches the output. Equal scores are ordered by `tie_breakers`,
  /// which may be empty, and then by index.
  Ranking(std::vector<Noisy> scores, std::span<const double> tie_breakers);

  /// The indices, from the best to the worst.
  const std::vector<std::int64_t>& order() const { return order_; }
  const std::vector<Noisy>& scores() const { return scores_; }
  /// Whether `a` is ahead of `b` by more than rounding can undo.
  bool beats(std::int64_t a, std::int64_t b) const;

 private:
  std::vector<Noisy> scores_;
  std::vector<std::int64_t> order_;
  /// The inverse of `order_`.
  std::vector<std::int64_t> places_;
};

/// What correct code may choose for one token.
struct Candidates {
  /// `best`, followed by the challengers.
  std::vector<std::int64_t> all() const;
  /// The droppable experts, followed by the challengers.
  std::vector<std::int64_t> contested() const;
  /// The experts of `best` that are not droppable.
  std::vector<std::int64_t> certain() const;

  /// The float64 choice, best first.
  Choice best;
  /// The experts of `best` that rounding could displace, and those that could take their places.
  std::vector<std::int64_t> droppable;
  std::vector<std::int64_t> challengers;
};

/// The top-k of one token, within its best groups.
class TopK {
 public:
  /// `bias` is e_score_correction_bias, or empty.
  TopK(const TokenScores& scores, std::span<const double> bias);

  /// The float64 choice, best first.
  Choice best() const;
  /// The same with the group limit of `settings`, which saves ranking the experts again.
  Choice best_with(const RouterSettings& settings) const {
    return TopK(settings, experts_, Roundoff{}).best();
  }
  Candidates candidates() const;
  /// The choice after each score gets a random error, of one deviation plus `extra_deviation`.
  Choice sample(internal::Random& random, double extra_deviation = 0) const;
  /// Whether rounding could lead to a choice that has all of `taken`, and otherwise only experts
  /// from `undecided`.
  bool permits(std::span<const std::int64_t> taken, std::span<const std::int64_t> undecided) const;

 private:
  enum class GroupStanding : std::uint8_t { excluded, contested, included };

  TopK(const RouterSettings& settings, Ranking experts, Roundoff roundoff);

  std::int64_t group_of(std::int64_t expert) const { return expert / group_size_; }
  Ranking rank_groups(Roundoff roundoff) const;
  std::vector<GroupStanding> group_standings() const;
  bool could_be_chosen(std::int64_t expert, std::span<const GroupStanding> standings) const;

  RouterSettings settings_;
  Ranking experts_;
  std::int64_t group_size_;
  Ranking groups_;
};

inline bool has_expert(std::span<const std::int64_t> experts, std::int64_t expert) {
  return std::ranges::find(experts, expert) != experts.end();
}

}  // namespace twinrank::validate::references
