// Finds the cause of an MoE's wrong outputs. There are too many routers to run each, so they are
// tried on a sample of the tokens in `out`, and the judge then confirms the best one on all
// outputs. A "variant" is a router's settings, together with the optional inputs that are used.

#include "catalogue/hints/moe.h"

#include <algorithm>
#include <ranges>

#include "catalogue/hints/moe_symptoms.h"
#include "catalogue/hints/text.h"

namespace twinrank::validate::hints {
namespace {

/// The features that can leave `out` nearly unchanged and still change the router's gradient. With
/// small logits, for example, both scoring functions give about the same renormalised weights.
std::vector<Proposer> weighting_proposers() {
  return {toggles("norm_topk_prob"), chooses("scoring_func", {"softmax", "sigmoid"})};
}

/// Without a sample, the general search can still turn any feature off.
std::vector<Proposer> all_moe_proposers() {
  std::vector<Proposer> proposers = weighting_proposers();
  proposers.insert(
      proposers.end(),
      {sets({{"routed_scaling_factor", 1.0}}), sets({{"n_group", 1}, {"topk_group", 1}}),
       omits({"e_score_correction_bias"}), omits(shared_expert_inputs())});
  return proposers;
}

bool has_verdict(const Assessment& assessment, std::initializer_list<std::string_view> names,
                 bool is_wrong) {
  return std::ranges::any_of(assessment.outputs, [&](const OutputAssessment& output) {
    return std::ranges::count(names, output.name) > 0 &&
           (output.verdict == Verdict::wrong) == is_wrong;
  });
}

bool some_expert_gradient(const Assessment& assessment, bool is_wrong) {
  return has_verdict(assessment,
                     {"grad_gate_proj_weight", "grad_up_proj_weight", "grad_down_proj_weight"},
                     is_wrong);
}

class MoeExplainer {
 public:
  MoeExplainer(const WrongOutputs& outputs, const Assessment& assessment)
      : outputs_(&outputs),
        rounding_(assessment.rounding.value_or(Rounding::production())),
        experts_are_right_(some_expert_gradient(assessment, /*is_wrong=*/false) &&
                           !some_expert_gradient(assessment, /*is_wrong=*/true)),
        experts_are_wrong_(some_expert_gradient(assessment, /*is_wrong=*/true) &&
                           assessment.near_ties.empty()),
        declared_(MoeVariant::of(outputs.declared)) {}

  std::optional<Hint> explain() const {
    const std::vector<SampledToken> sample = sample_against(declared_);
    if (sample.empty()) return explain_by_search(*outputs_, all_moe_proposers());
    const std::vector<MoeVariant> ranked = ranked_variants(sample, declared_);
    const std::vector<MoeVariant> fitting = fitting_variants(sample, ranked);
    if (auto hint = confirm_one_of(fitting)) return hint;
    if (fitting.empty() || explains_sample(sample, declared_)) {
      return find_symptom(sample, best_weighting(ranked));
    }

    // A feature that changes every token can hide one that changes few, so the tokens that are
    // still wrong get a second look.
    const MoeVariant& closest = fitting.front();
    const std::vector<SampledToken> rest = sample_against(closest);
    if (!explains_sample(rest, closest)) {
      if (auto hint = confirm_one_of(fitting_variants(rest, ranked_variants(rest, declared_)))) {
        return hint;
      }
      return find_symptom(rest, closest);
    }
    // Right gradients show that the code has the declared router, whatever happened to `out` later.
    if (experts_are_right_ && closest.router != declared_.router) return std::nullopt;
    return Hint{changes_of(closest) +
                ", the tokens of `out` that were examined fit, though some output is still wrong"};
  }

 private:
  std::vector<SampledToken> sample_against(const MoeVariant& variant) const {
    Problem problem = variant.applied_to(outputs_->declared);
    for (Arrays& rank : problem.inputs) rank.erase("grad_out");
    const std::vector<Arrays> computed =
        outputs_->backend.run(outputs_->algorithm, problem).outputs;
    return sample_moe_tokens({outputs_->declared, computed, outputs_->stored}, rounding_);
  }

  /// The best-ranked variants that explain the sample. Those with the fewest changes come first,
  /// since a needless change may fit a near tie better by chance.
  std::vector<MoeVariant> fitting_variants(std::span<const SampledToken> sample,
                                           std::span<const MoeVariant> ranked) const {
    constexpr std::size_t kMostExamined = 16;
    // If the error is too small for the sample to show, only a closer fit counts for a variant.
    const bool must_beat_declared = explains_sample(sample, declared_);
    std::vector<MoeVariant> fitting;
    for (const MoeVariant& variant : ranked | std::views::take(kMostExamined)) {
      if (variant == declared_ && must_beat_declared) break;
      if (explains_sample(sample, variant)) fitting.push_back(variant);
    }
    std::ranges::stable_sort(fitting, {}, [&](const MoeVariant& variant) {
      return changed_features(variant, declared_);
    });
    return fitting;
  }

  std::optional<Hint> confirm_one_of(std::span<const MoeVariant> variants) const {
    // Each costs a run of the float64 reference.
    constexpr std::size_t kMostJudged = 3;
    for (const MoeVariant& variant : variants | std::views::take(kMostJudged)) {
      const Problem problem = variant.applied_to(outputs_->declared);
      if (outputs_->are_within_rounding_of(problem)) {
        const Explanation explanation{.problem = problem, .is_within_rounding = true};
        return Hint{explanation_text(explanation, outputs_->declared), /*is_confirmed=*/true};
      }
    }
    return std::nullopt;
  }

  /// The variant that fits best, of those that choose experts as declared. Some group limit always
  /// fits a few more tokens by chance.
  const MoeVariant& best_weighting(std::span<const MoeVariant> ranked) const {
    return *std::ranges::find_if(ranked, [&](const MoeVariant& variant) {
      return variant.router.n_group == declared_.router.n_group &&
             variant.router.topk_group == declared_.router.topk_group &&
             variant.has_correction_bias == declared_.has_correction_bias;
    });
  }

  /// Wrong weights hide a symptom, so `closest` is examined as well as the declared variant.
  std::optional<Hint> find_symptom(std::span<const SampledToken> sample,
                                   const MoeVariant& closest) const {
    if (auto text = describe_rerouting(sample, declared_)) return Hint{*text};
    if (closest != declared_) {
      if (const auto text = describe_rerouting(sample, closest)) {
        return Hint{changes_of(closest) + ", " + *text};
      }
    }
    if (experts_are_wrong_) return std::nullopt;
    const auto text = describe_extra_term(sample, declared_, experts_are_right_);
    return text ? std::optional(Hint{*text}) : std::nullopt;
  }

  std::string changes_of(const MoeVariant& variant) const {
    return changes_text(variant.applied_to(outputs_->declared), outputs_->declared);
  }

  const WrongOutputs* outputs_;
  Rounding rounding_;
  /// What the routed experts' gradients show. Wrong gradients prove nothing if there are near ties,
  /// because a wrong `out` does not show how those went.
  bool experts_are_right_;
  bool experts_are_wrong_;
  MoeVariant declared_;
};

/// FP8's rounding is so coarse that it would excuse any small bug. The search, however, judges an
/// alternative only if twinrank's outputs for it are closer to the stored ones, which takes the
/// same quantisation errors.
std::optional<Hint> explain_by_fp8(const WrongOutputs& outputs) {
  if (outputs.declared.parameters.flag("fp8")) return std::nullopt;
  const std::optional<Hint> hint = explain_by_search(outputs, std::vector{sets({{"fp8", 1}})});
  return hint && hint->is_confirmed ? hint : std::nullopt;
}

}  // namespace

std::optional<Hint> explain_moe(const WrongOutputs& outputs, const Assessment& assessment) {
  if (auto hint = explain_by_fp8(outputs)) return hint;
  if (has_verdict(assessment, {"out"}, /*is_wrong=*/true)) {
    return MoeExplainer(outputs, assessment).explain();
  }
  const bool has_out = has_verdict(assessment, {"out"}, /*is_wrong=*/false);
  return explain_by_search(outputs, has_out ? weighting_proposers() : all_moe_proposers());
}

}  // namespace twinrank::validate::hints
