// A beam search over alternatives, one change deeper in each round. twinrank runs each alternative,
// and ranks it by its "misfit": the relative distance of its outputs from the stored ones. Only the
// best alternatives go to the judge, since the float64 reference is far slower than a run.

#include "catalogue/hints/search.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "judge/roundoff.h"

namespace twinrank::validate::hints {
namespace {

/// Attention with nothing declared can be this far away: causal, layout, documents, window, soft
/// cap and sinks.
constexpr int kMostChanges = 6;
/// The search ends after this many rounds in a row that cut the misfit by less than a tenth.
constexpr int kMostIdleRounds = 2;
/// An alternative is not changed further if its misfit is over this multiple of the best so far.
constexpr double kWorstDetour = 2;
/// How many alternatives of a round are changed further, and how many of those may be judged.
constexpr std::size_t kBeamWidth = 4;
constexpr std::size_t kMostJudgedInRound = 2;

/// The runs may read this many input elements in all, within the two limits on their number.
constexpr std::int64_t kElementBudget = std::int64_t{1} << 27;
constexpr std::int64_t kFewestRuns = 32;
constexpr std::int64_t kMostRuns = 512;

/// This misfit is above what 16-bit rounding gives, and far below what a different mask gives.
constexpr double kCloseMisfit = 0.03;
/// An alternative that the judge rejects is still reported if it cuts the misfit by this factor.
constexpr double kFarCloser = 4;

struct Trial {
  Problem problem;
  std::vector<Arrays> computed;
  double misfit = 0;
};

std::int64_t run_budget(const Problem& problem) {
  std::int64_t elements = 1;
  for (const Arrays& rank : problem.inputs) {
    for (const auto& [name, array] : rank) elements += array.shape().elements();
  }
  return std::clamp(kElementBudget / elements, kFewestRuns, kMostRuns);
}

/// The stored outputs that a run also gave.
std::vector<std::string> common_outputs(const Arrays& stored, const Arrays& computed) {
  std::vector<std::string> names;
  for (const auto& [name, array] : stored) {
    if (computed.contains(name)) names.push_back(name);
  }
  return names;
}

/// The L2 distance over all ranks, relative to the larger of the two norms, and so at most 2.
double relative_distance(const std::string& name, const std::vector<Arrays>& stored,
                         const std::vector<Arrays>& computed) {
  constexpr double kFarthest = 2;
  double squared_errors = 0;
  double stored_squares = 0;
  double computed_squares = 0;
  for (std::size_t rank = 0; rank < stored.size(); ++rank) {
    if (!stored[rank].contains(name)) continue;
    const Array& theirs = stored[rank].at(name);
    const auto ours = computed[rank].find(name);
    if (ours == computed[rank].end() || ours->second.shape() != theirs.shape()) return kFarthest;
    for (std::int64_t i = 0; i < theirs.shape().elements(); ++i) {
      const double value = theirs.number_at(i);
      if (!std::isfinite(value)) continue;
      const double our_value = ours->second.number_at(i);
      squared_errors += square(value - our_value);
      stored_squares += square(value);
      computed_squares += square(our_value);
    }
  }
  if (!std::isfinite(squared_errors)) return kFarthest;
  if (squared_errors == 0) return 0;
  return std::sqrt(squared_errors / std::max(stored_squares, computed_squares));
}

/// The root mean square of the outputs' relative distances.
double misfit_of(const std::vector<Arrays>& stored, const std::vector<Arrays>& computed) {
  const std::vector<std::string> names = common_outputs(stored.front(), computed.front());
  double squares = 0;
  for (const std::string& name : names)
    squares += square(relative_distance(name, stored, computed));
  return names.empty() ? HUGE_VAL : std::sqrt(squares / static_cast<double>(names.size()));
}

/// An input `grad_<output>` is what makes an algorithm run its backward pass.
Problem without_backward_pass(Problem problem) {
  for (Arrays& rank : problem.inputs) {
    std::erase_if(rank, [](const auto& input) { return input.first.starts_with("grad_"); });
  }
  return problem;
}

class Search {
 public:
  Search(const WrongOutputs& outputs, std::span<const Proposer> proposers)
      : outputs_(&outputs),
        proposers_(proposers),
        runs_left_(run_budget(outputs.declared)),
        is_small_(runs_left_ == kMostRuns) {}

  std::optional<Explanation> run() {
    std::vector<Trial> beam;
    try_alternative(outputs_->declared, beam);
    if (beam.empty()) return std::nullopt;
    const double declared_misfit = beam.front().misfit;
    const auto explanation = [&](const Trial& trial, bool is_within_rounding) {
      return Explanation{trial.problem, is_within_rounding,
                         common_outputs(outputs_->stored.front(), trial.computed.front()),
                         trial.misfit, declared_misfit};
    };

    std::optional<Explanation> closest;
    double least_misfit = declared_misfit;
    int idle_rounds = 0;
    for (int changes = 1; changes <= kMostChanges && idle_rounds < kMostIdleRounds; ++changes) {
      beam = best_successors(beam);
      std::erase_if(beam,
                    [&](const Trial& trial) { return trial.misfit > kWorstDetour * least_misfit; });
      if (beam.empty()) break;
      for (const Trial& trial : beam | std::views::take(kMostJudgedInRound)) {
        if (is_promising(trial, least_misfit) && outputs_->are_within_rounding_of(trial.problem)) {
          return explanation(trial, /*is_within_rounding=*/true);
        }
      }
      const Trial& best = beam.front();
      const double to_beat = closest ? closest->misfit : declared_misfit;
      // Each further change can fit more by chance, so several changes must come closer than one.
      if (best.misfit * changes <= kCloseMisfit && kFarCloser * best.misfit < to_beat) {
        closest = explanation(best, /*is_within_rounding=*/false);
      }
      idle_rounds = best.misfit < 0.9 * least_misfit ? 0 : idle_rounds + 1;
      least_misfit = std::min(least_misfit, best.misfit);
    }
    return closest;
  }

 private:
  /// The best alternatives with one more change than those in `beam`, best first. Some may be worse
  /// than their parents, since one change can need another: a layout matters only under a mask.
  std::vector<Trial> best_successors(const std::vector<Trial>& beam) {
    std::vector<Trial> successors;
    for (const Trial& parent : beam) {
      for (const Proposer& propose : proposers_) {
        if (runs_left_ == 0) return successors;
        for (const Problem& problem :
             propose({parent.problem, parent.computed, outputs_->stored})) {
          try_alternative(problem, successors);
        }
      }
    }
    return successors;
  }

  /// Runs a problem that is new, and keeps it in the sorted `beam` if it is among the best.
  void try_alternative(const Problem& problem, std::vector<Trial>& beam) try {
    const bool is_known = std::ranges::any_of(tried_, [&](const Problem& earlier) {
      return earlier.parameters == problem.parameters && earlier.inputs == problem.inputs;
    });
    if (is_known || runs_left_ == 0) return;
    tried_.push_back(problem);
    const Problem to_run = outputs_->forward_is_wrong ? without_backward_pass(problem) : problem;
    std::vector<Arrays> computed = outputs_->backend.run(outputs_->algorithm, to_run).outputs;
    --runs_left_;
    const double misfit = misfit_of(outputs_->stored, computed);
    beam.insert(std::ranges::upper_bound(beam, misfit, {}, &Trial::misfit),
                {problem, std::move(computed), misfit});
    if (beam.size() > kBeamWidth) beam.pop_back();
  } catch (const InputError&) {
    // The algorithm refuses these inputs with these parameters, so they explain nothing.
    return;
  }

  /// Whether an alternative is worth a run of the reference. `least_misfit` is the best that fewer
  /// changes gave. A correct alternative can be far from close, if an MoE's near ties went another
  /// way in a few tokens, so a small problem's alternatives need only be an improvement.
  bool is_promising(const Trial& trial, double least_misfit) const {
    return trial.misfit < least_misfit &&
           (is_small_ || trial.misfit <= kCloseMisfit || 2 * trial.misfit < least_misfit);
  }

  const WrongOutputs* outputs_;
  std::span<const Proposer> proposers_;
  std::int64_t runs_left_;
  bool is_small_;
  std::vector<Problem> tried_;
};

}  // namespace

std::optional<Explanation> find_explanation(const WrongOutputs& outputs,
                                            std::span<const Proposer> proposers) {
  return Search(outputs, proposers).run();
}

}  // namespace twinrank::validate::hints
