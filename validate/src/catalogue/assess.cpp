// Validates a fixture: the stored inputs and outputs of one run, often by other code. twinrank
// recomputes the outputs from the inputs. A stored output with the same bits is identical. Any
// other output goes to the judge, which compares it with the float64 reference, or with twinrank's
// bits if no rounding is allowed.

#include "twinrank/validate/assess.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "catalogue/hints/search.h"
#include "catalogue/hints/text.h"
#include "catalogue/low_precision.h"
#include "catalogue/mean_loss.h"
#include "catalogue/record.h"
#include "catalogue/row_sample.h"
#include "catalogue/shares.h"
#include "catalogue/stored_outputs.h"
#include "judge/judged_output.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/validate/compare.h"

namespace twinrank::validate {
namespace {

/// How the outputs are judged.
struct Terms {
  /// Without a rounding, every comparison is bitwise.
  std::optional<Rounding> rounding;
  bool has_mean_loss = false;
  /// If set, only these rows are judged, and twinrank does not recompute the outputs.
  std::optional<RowSample> sample;
};

/// Judges the stored outputs of one fixture. The float64 reference is slow, so it runs only when an
/// output differs from twinrank's, and at most once for each Rounding.
class Assessor {
 public:
  /// `recomputed` holds twinrank's outputs, and is empty if only a sample is judged.
  Assessor(const data::Fixture& fixture, const AlgorithmRecord& record,
           std::vector<Arrays> recomputed, Terms terms)
      : fixture_(&fixture),
        record_(&record),
        problem_{resolve(find_algorithm(record.name).parameters, fixture.problem.parameters),
                 fixture.problem.inputs},
        recomputed_(std::move(recomputed)),
        rounding_(terms.rounding),
        has_mean_loss_(terms.has_mean_loss),
        sample_(std::move(terms.sample)) {
    if (has_mean_loss_) divide_by_group_size(recomputed_, record, problem_);
  }

  OutputAssessment assess(const std::string& name) {
    const std::vector<Array> recomputed = on_each_rank(recomputed_, name);
    OutputAssessment output;
    if (recomputed == on_each_rank(fixture_->outputs, name)) {
      for (const Array& tensor : recomputed) output.elements += tensor.shape().elements();
    } else {
      output = assess_differing(name, recomputed);
    }
    output.name = name;
    return output;
  }

  /// Throws InputError if an output that must be exact is stored in another type than twinrank's.
  void require_usable_types() {
    std::set<std::string> retyped;
    for (std::size_t rank = 0; rank < recomputed_.size(); ++rank) {
      for (const auto& [name, stored] : fixture_->outputs[rank]) {
        if (stored.dtype() != recomputed_[rank].at(name).dtype()) retyped.insert(name);
      }
    }
    // Only the reference knows which outputs must be exact, and `assess` throws for those.
    for (const std::string& name : retyped) assess(name);
  }

  /// Whether no stored output is wrong, of those that twinrank also computed. This looks for no
  /// patterns in the errors.
  bool accepts_outputs() {
    const std::set<std::string> computed = tensor_names(recomputed_);
    return std::ranges::all_of(tensor_names(fixture_->outputs), [&](const std::string& name) {
      if (!computed.contains(name)) return true;
      const std::vector<Array> stored = on_each_rank(fixture_->outputs, name);
      const std::vector<Array> recomputed = on_each_rank(recomputed_, name);
      if (stored == recomputed) return true;
      if (!rounding_ || !holds_working_floats(name)) return false;
      return judged_with(name, *rounding_).summary().verdict != Verdict::wrong;
    });
  }

  const std::vector<NearTie>& near_ties() const { return near_ties_; }

 private:
  OutputAssessment assess_differing(const std::string& name, const std::vector<Array>& recomputed) {
    if (!rounding_ || !holds_working_floats(name)) {
      return judged_against(name, bitwise_expectations(recomputed)).assessment();
    }

    const Rounding& rounding = *rounding_;
    const JudgedOutput judged = judged_with(name, rounding);
    OutputAssessment output = judged.assessment();
    // Noise with no other explanation may be rounding that the user did not declare.
    if (output.verdict == Verdict::wrong && output.findings.empty() && output.may_round &&
        judged.looks_like_noise()) {
      output.findings = find_low_precision(
          *record_, problem_, rounding,
          [&](const Rounding& looser) { return judged_with(name, looser).summary(); });
    }
    return output;
  }

  /// Judges each rank's tensor. The result refers to `expected`.
  JudgedOutput judged_against(const std::string& name,
                              const std::vector<Expected>& expected) const {
    std::vector<Array> stored = on_each_rank(fixture_->outputs, name);
    if (sample_) stored = sampled_rows(stored, *record_, name, problem_, *sample_);
    require_exact_outputs_keep_type(name, stored, expected);
    return {stored, expected, record_->layout(name, problem_),
            JudgeOptions().with_trusted_results(on_each_rank(recomputed_, name)),
            sample_ ? &*sample_ : nullptr};
  }

  /// Judges an output against the reference, or if the output is a share, its sum over each group.
  JudgedOutput judged_with(const std::string& name, const Rounding& rounding) {
    const std::vector<Expected>& expected = expected_with(rounding).at(name);
    if (!record_->is_share(name)) return judged_against(name, expected);
    const SummedShares& sums = summed_shares_.emplace_back(
        sum_shares(on_each_rank(fixture_->outputs, name), expected,
                   /*group_size=*/expected.size() / problem_.parameters.integer("dp")));
    return {sums.stored, sums.expected, record_->layout(name, problem_), JudgeOptions()};
  }

  /// Whether the output is float32, bfloat16 or float16 on some rank. Other types are never
  /// rounded, so they need no reference.
  bool holds_working_floats(const std::string& name) const {
    return sample_ || std::ranges::any_of(recomputed_, [&](const Arrays& rank) {
             return rank.contains(name) && is_working_float(rank.at(name).dtype());
           });
  }

  /// Expectations that make the judge compare bit for bit with the trusted results, twinrank's own.
  static std::vector<Expected> bitwise_expectations(const std::vector<Array>& tensors) {
    std::vector<Expected> expected;
    expected.reserve(tensors.size());
    for (const Array& tensor : tensors) {
      expected.push_back({.type = tensor.type(), .may_round = false});
    }
    return expected;
  }

  /// The reference's outputs by name, with the variances that `rounding` allows.
  const Named<std::vector<Expected>>& expected_with(const Rounding& rounding) {
    for (const auto& [known, expected] : reference_results_) {
      if (known == rounding) return expected;
    }
    // Near ties in MoE routing are reported only for the declared rounding, and not for the looser
    // ones that `find_low_precision` tries.
    references::Request request{.parameters = problem_.parameters,
                                .inputs = problem_.inputs,
                                .rounding = rounding,
                                .claimed = fixture_->outputs,
                                .near_ties = rounding == rounding_ ? &near_ties_ : nullptr};
    if (sample_) request.rows = sample_->rows;
    Answer answer = record_->reference(request);
    if (has_mean_loss_) divide_by_group_size(answer, *record_, problem_);
    return reference_results_.emplace_back(rounding, by_output(std::move(answer))).second;
  }

  const data::Fixture* fixture_;
  const AlgorithmRecord* record_;
  /// The fixture's problem, with the parameters' defaults filled in.
  Problem problem_;
  std::vector<Arrays> recomputed_;
  std::optional<Rounding> rounding_;
  bool has_mean_loss_;
  std::optional<RowSample> sample_;
  /// Deques, because a JudgedOutput refers to one entry while later entries are added.
  std::deque<std::pair<Rounding, Named<std::vector<Expected>>>> reference_results_;
  std::deque<SummedShares> summed_shares_;
  std::vector<NearTie> near_ties_;
};

/// The rounding to allow, or nothing for a bitwise comparison. A fixture that names an arithmetic
/// (twinrank's order and rounding of sums) came from twinrank, so by default its bits must match.
std::optional<Rounding> rounding_for(const data::Fixture& fixture, const AssessOptions& options) {
  if (options.bitwise && options.rounding) {
    internal::refuse("a bitwise comparison allows no rounding; ask for one of the two");
  }
  if (options.rounding) return options.rounding;
  if (options.bitwise || !fixture.arithmetic.empty()) return std::nullopt;
  return Rounding::production();
}

/// The outputs that can be compared with twinrank's rank by rank, which shares cannot.
std::vector<Arrays> without_shares(std::vector<Arrays> outputs, const AlgorithmRecord& record) {
  for (Arrays& rank : outputs) {
    std::erase_if(rank, [&](const auto& output) { return record.is_share(output.first); });
  }
  return outputs;
}

/// Another problem explains the outputs, so a guess at undeclared rounding would only mislead.
void withdraw_low_precision_findings(Assessment& assessment) {
  for (OutputAssessment& output : assessment.outputs) {
    std::erase_if(output.findings, [](const Finding& finding) {
      return finding.kind == Finding::Kind::low_precision;
    });
  }
}

/// Adds the hints that follow a wrong verdict. `problem` is the fixture's, in the arithmetic to
/// use.
void add_hints(Assessment& assessment, const data::Fixture& fixture, Problem problem,
               const Backend& backend, const Terms& terms) {
  const Algorithm& algorithm = find_algorithm(fixture.algorithm);
  const AlgorithmRecord& record = find_record(algorithm.name);
  problem.parameters = resolve(algorithm.parameters, problem.parameters);
  const auto are_within_rounding_of = [&](const Problem& other) {
    const data::Fixture changed{.problem = other, .outputs = fixture.outputs};
    try {
      return Assessor(changed, record, backend.run(algorithm, other).outputs,
                      {assessment.rounding.value_or(Rounding::production()), terms.has_mean_loss})
          .accepts_outputs();
    } catch (const InputError&) {
      // The other problem's outputs have other shapes or types than the stored ones.
      return false;
    }
  };
  assessment.hints = {hints::assumptions_text(problem, record)};
  std::set<OutputRecord::Role> wrong_roles;
  for (const OutputAssessment& output : assessment.outputs) {
    if (output.verdict != Verdict::wrong) continue;
    if (!record.is_share(output.name)) {
      wrong_roles.insert(record.output(output.name).role);
    } else if (assessment.rounding) {
      assessment.hints.push_back(hints::shares_text(output.name));
    }
  }
  if (!terms.has_mean_loss && fits_a_mean_loss(assessment, record)) {
    assessment.hints.emplace_back(kMeanLossHint);
  }
  // The search runs twinrank on every alternative, which takes too long where a sample is needed.
  if (terms.sample) return;
  if (wrong_roles.empty() || (!record.explain && record.alternatives.empty())) return;
  // Outputs that fail only because the comparison was bitwise need no other explanation.
  if (!assessment.rounding && are_within_rounding_of(problem)) return;

  const std::vector<Arrays> stored = without_shares(fixture.outputs, record);
  const bool forward_is_wrong = wrong_roles.contains(OutputRecord::Role::activation);
  const hints::WrongOutputs outputs{algorithm, backend,          problem,
                                    stored,    forward_is_wrong, are_within_rounding_of};
  const std::optional<hints::Hint> hint =
      record.explain ? record.explain(outputs, assessment)
                     : hints::explain_by_search(outputs, record.alternatives);
  if (!hint) return;
  assessment.hints.push_back(hint->text);
  if (hint->is_confirmed) withdraw_low_precision_findings(assessment);
}

/// Explains a verdict of "within rounding" beside a figure that is well above 1.
void add_remarks_on_chance(Assessment& assessment) {
  constexpr double kSurprisingRatio = 1.5;
  for (const OutputAssessment& output : assessment.outputs) {
    if (output.verdict == Verdict::wrong || output.error_ratio <= kSurprisingRatio) continue;
    assessment.hints.push_back(fmt::format(
        "{} has few independent errors, since it is small or repeats its values, so {:.3g} times "
        "the typical error can be chance; more varied inputs give a sharper test",
        output.name, output.error_ratio));
  }
}

}  // namespace

AssessScope AssessScope::with_mean_loss(bool is_mean) const {
  AssessScope scope = *this;
  scope.has_mean_loss_ = is_mean;
  return scope;
}

AssessScope AssessScope::with_every_row(bool every_row) const {
  AssessScope scope = *this;
  scope.has_every_row_ = every_row;
  return scope;
}

Assessment assess(const data::Fixture& fixture, const Backend& backend,
                  const AssessOptions& options) {
  return assess(fixture, backend, options, AssessScope());
}

Assessment assess(const data::Fixture& fixture, const Backend& backend,
                  const AssessOptions& options, const AssessScope& scope) {
  const Algorithm& algorithm = find_algorithm(fixture.algorithm);
  const AlgorithmRecord& record = find_record(algorithm.name);
  const std::set<std::string> stored = tensor_names(fixture.outputs);
  if (stored.empty()) {
    internal::refuse(
        "the fixture has no outputs to validate; import your outputs with the inputs, or add "
        "twinrank's with `twinrank run FILE -o FILE`");
  }
  Problem problem = fixture.problem;
  problem.arithmetic = options.arithmetic ? *options.arithmetic : data::arithmetic_of(fixture);
  Assessment assessment{.rounding = rounding_for(fixture, options),
                        .arithmetic = problem.arithmetic};
  Terms terms{assessment.rounding, scope.has_mean_loss()};
  if (terms.has_mean_loss) require_group_gradients(record);
  const bool samples = terms.rounding && !scope.has_every_row() && is_long(record, problem);
  std::vector<Arrays> recomputed;
  if (!samples) recomputed = backend.run(algorithm, problem).outputs;
  const std::vector<TensorTypes> types =
      samples ? output_types_without_running(record, problem) : types_among(recomputed);
  require_matching_outputs(record, fixture.problem.inputs, fixture.outputs, types);
  for (const std::string& name : names_among(types)) {
    if (!stored.contains(name)) assessment.skipped.push_back(name);
  }
  if (samples) terms.sample = sample_rows(record, problem, fixture.outputs);
  Assessor assessor(fixture, record, std::move(recomputed), terms);
  for (const std::string& name : stored) {
    assessment.outputs.push_back(assessor.assess(name));
    assessment.verdict = std::max(assessment.verdict, assessment.outputs.back().verdict);
  }
  assessment.near_ties = assessor.near_ties();
  // A fixture that names an arithmetic came from twinrank, so its parameters are not in doubt.
  if (assessment.verdict == Verdict::wrong && fixture.arithmetic.empty()) {
    add_hints(assessment, fixture, problem, backend, terms);
  }
  add_remarks_on_chance(assessment);
  if (terms.sample) assessment.hints.push_back(sample_text(*terms.sample));
  return assessment;
}

void check_outputs(const data::Fixture& fixture, const Backend& backend) {
  const Algorithm& algorithm = find_algorithm(fixture.algorithm);
  if (fixture.outputs.empty()) {
    check_problem(algorithm, fixture.problem);
    return;
  }
  const AlgorithmRecord& record = find_record(algorithm.name);
  if (is_long(record, fixture.problem)) {
    require_matching_outputs(record, fixture.problem.inputs, fixture.outputs,
                             output_types_without_running(record, fixture.problem));
    return;
  }
  std::vector<Arrays> recomputed = backend.run(algorithm, fixture.problem).outputs;
  require_matching_outputs(record, fixture.problem.inputs, fixture.outputs,
                           types_among(recomputed));
  Assessor(fixture, record, std::move(recomputed), {Rounding::production()}).require_usable_types();
}

}  // namespace twinrank::validate
