#pragma once

// Infers which experts the code under test chose for a token. The token's "claimed" output must be
// the weighted sum of the chosen experts' outputs, so the search swaps experts until it is.

#include <cstdint>
#include <span>
#include <vector>

#include "catalogue/references/matrix.h"
#include "catalogue/references/moe/router.h"
#include "catalogue/references/moe/top_k.h"

namespace twinrank::validate::references {

/// Measures how well weighted sums of some experts' outputs fit one token's claimed output. It
/// keeps only the dot products of those vectors, so a trial's cost does not grow with their length.
class OutputFit {
 public:
  /// `outputs` has one row for each of `experts`, and `target` comes from `routed_part`.
  OutputFit(std::vector<std::int64_t> experts, const Matrix& outputs, std::span<const Noisy> target,
            const Precision& precision);

  /// The length of the vectors.
  std::int64_t columns() const { return columns_; }
  bool covers(const Choice& chosen) const;
  /// The mean squared error of this choice, with its weights multiplied by `factor`, as a multiple
  /// of the variance that rounding gives.
  double misfit(const TokenScores& scores, const Choice& chosen, double factor = 1) const;
  /// The L2 norm of the error that no weights for these experts can remove, divided by the norm of
  /// this choice's sum.
  double error_with_any_weights(const TokenScores& scores, const Choice& chosen) const;
  /// The factor by which this choice's sum fits the target best, by least squares.
  double best_factor(const TokenScores& scores, const Choice& chosen) const;
  /// Swaps one expert at a time, for as long as that brings the sum closer to the target. The
  /// `certain` experts stay.
  Choice improved(const TokenScores& scores, Choice chosen,
                  std::span<const std::int64_t> certain) const;

  /// A choice explains the output if its misfit is at most this. The limit of 8 deviations is
  /// generous, because it only picks the experts, and the judge then tests the output against them.
  static constexpr double kLargestMisfit = 8 * 8;
  /// The right choice is nearly always within 2 deviations, so a search can stop there.
  static constexpr double kGoodMisfit = 2 * 2;

 private:
  /// With u the sum of score x output over some experts: their scores' sum, u . target, and u . u.
  struct Sums {
    double scores = 0;
    double with_target = 0;
    double squares = 0;
  };

  Sums with_expert(Sums sums, const TokenScores& scores, std::span<const std::int64_t> present,
                   std::int64_t added) const;
  Sums sums_of(const TokenScores& scores, std::span<const std::int64_t> experts) const;
  double squared_error(const TokenScores& scores, const Sums& sums, double factor = 1) const;
  bool apply_best_swap(const TokenScores& scores, Choice& chosen,
                       std::span<const std::int64_t> certain) const;

  std::int64_t columns_;
  std::vector<std::int64_t> experts_;
  /// Each expert's index in `experts_`, which the next three members use.
  std::vector<std::int64_t> slots_;
  /// Dot products are divided by the vectors' length.
  std::vector<std::vector<double>> products_;
  std::vector<double> products_with_target_;
  /// An output's root mean square, with its elements' mean variance.
  std::vector<Noisy> sizes_;
  Noisy target_size_;
  /// The error of weighting an expert's output, and of adding it to the sum.
  Roundoff roundoff_;
};

/// A token's row of the claimed `out`, minus the shared expert's output, which is zeros if there is
/// no shared expert. The result has the length of `shared`, which may be only the start of a row.
std::vector<Noisy> routed_part(const Array& out, std::int64_t token, std::span<const Noisy> shared);

/// The experts that a token is taken to have chosen.
struct Decision {
  /// Whether the expert is chosen, or is in a rival choice.
  bool allows(std::int64_t expert) const;

  Choice chosen;
  /// The choices that differ in one expert, and that the output under test does not rule out.
  std::vector<Choice> rivals;
};

/// The decision without a claimed output: float64's choice, with each near tie as a rival.
Decision leave_undecided(const Candidates& candidates);

/// The choice that explains the claimed output, among those that rounding could lead to. If there
/// is none, the float64 choice stays and has no rivals, so that the output is judged against it.
Decision decide_near_ties(const TokenScores& scores, const TopK& top_k,
                          const Candidates& candidates, const OutputFit& fit);

}  // namespace twinrank::validate::references
