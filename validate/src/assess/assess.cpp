#include "twinrank/validate/assess.h"

#include <fmt/ranges.h>

#include <array>
#include <deque>

#include "assess/hints.h"
#include "assess/low_precision.h"
#include "assess/patterns.h"
#include "assess/stored_outputs.h"
#include "assess/summary.h"
#include "references/references.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/validate/compare.h"

namespace twinrank::validate {
namespace {

/// Judges one fixture's outputs. It computes a reference only once an output needs it.
class Assessor {
 public:
  Assessor(const data::Fixture& fixture, std::vector<Arrays> ours, std::optional<Rounding> rounding)
      : fixture_(&fixture),
        parameters_(
            resolve(find_algorithm(fixture.algorithm).parameters, fixture.problem.parameters)),
        ours_(std::move(ours)),
        rounding_(rounding) {}

  OutputAssessment assess(const std::string& name) {
    std::int64_t elements = 0;
    bool is_identical = true;
    const Array* example = nullptr;
    for (std::size_t rank = 0; rank < ours_.size(); ++rank) {
      if (!ours_[rank].contains(name)) continue;
      example = &ours_[rank].at(name);
      elements += example->shape().elements();
      is_identical = is_identical && *example == fixture_->outputs[rank].at(name);
    }
    OutputAssessment output = is_identical ? OutputAssessment{} : examine(name, *example);
    output.name = name;
    output.elements = elements;
    return output;
  }

  /// Only an output that may round can be stored in another type than ours.
  void require_usable_types() {
    std::set<std::string> retyped;
    for (std::size_t rank = 0; rank < ours_.size(); ++rank) {
      for (const auto& [name, stored] : fixture_->outputs[rank]) {
        if (stored.dtype() != ours_[rank].at(name).dtype()) retyped.insert(name);
      }
    }
    for (const std::string& name : retyped) assess(name);
  }

  const std::vector<NearTie>& near_ties() const { return near_ties_; }

 private:
  OutputAssessment examine(const std::string& name, const Array& example) {
    const Layout layout = layout_of(fixture_->algorithm, parameters_,
                                    fixture_->problem.world_size(), name, example.shape());
    const Shards shards =
        shards_of(name, is_working_float(example.dtype()) ? rounding_ : std::nullopt);
    OutputAssessment output = summarise(shards, layout);
    if (output.verdict != Verdict::wrong) return output;
    output.findings = find_patterns(shards, layout);
    if (output.findings.empty() && rounding_ && output.may_round && looks_like_noise(shards)) {
      output.findings = find_low_precision(*fixture_, *rounding_, [&](const Rounding& looser) {
        return summarise(shards_of(name, looser), layout);
      });
    }
    return output;
  }

  Shards shards_of(const std::string& name, const std::optional<Rounding>& rounding) {
    const Answer* answer = rounding ? &answer_with(*rounding) : nullptr;
    Shards shards;
    for (int rank = 0; rank < std::ssize(ours_); ++rank) {
      if (!ours_[rank].contains(name)) {
        shards.emplace_back(rank, Array(), Array(), nullptr);
        continue;
      }
      const Array& claimed = fixture_->outputs[rank].at(name);
      const Array& ours = ours_[rank].at(name);
      const Expected* exact = answer == nullptr ? nullptr : &(*answer)[rank].at(name);
      if (exact != nullptr && !exact->may_round) exact = nullptr;
      if (exact == nullptr && claimed.dtype() != ours.dtype()) {
        refuse_output_type(rank, name, claimed.type(), {ours.dtype(), claimed.shape()});
      }
      shards.emplace_back(rank, claimed, ours, exact);
    }
    Shard::judge_together(shards);
    return shards;
  }

  const Answer& answer_with(const Rounding& rounding) {
    for (const auto& [known, answer] : answers_) {
      if (known == rounding) return answer;
    }
    const references::Question question{parameters_, fixture_->problem.inputs, rounding,
                                        fixture_->outputs,
                                        rounding == rounding_ ? &near_ties_ : nullptr};
    return answers_.emplace_back(rounding, references::answer_for(fixture_->algorithm, question))
        .second;
  }

  const data::Fixture* fixture_;
  Parameters parameters_;
  std::vector<Arrays> ours_;
  std::optional<Rounding> rounding_;
  std::deque<std::pair<Rounding, Answer>> answers_;
  std::vector<NearTie> near_ties_;
};

std::optional<Rounding> rounding_for(const data::Fixture& fixture, const AssessOptions& options) {
  if (options.bitwise && options.rounding) {
    internal::refuse("a bitwise comparison allows no rounding; ask for one of the two");
  }
  if (options.rounding) return options.rounding;
  if (options.bitwise || !fixture.arithmetic.empty()) return std::nullopt;
  return Rounding::production();
}

}  // namespace

Assessment assess(const data::Fixture& fixture, const Backend& backend,
                  const AssessOptions& options) {
  const Algorithm& algorithm = find_algorithm(fixture.algorithm);
  const std::set<std::string> stored = tensor_names(fixture.outputs);
  if (stored.empty()) {
    internal::refuse(
        "it has no outputs to validate; import yours with it, or add twinrank's with `twinrank run "
        "FILE -o FILE`");
  }
  Problem problem = fixture.problem;
  problem.arithmetic = options.arithmetic ? *options.arithmetic : data::arithmetic_of(fixture);
  Assessment assessment{.rounding = rounding_for(fixture, options),
                        .arithmetic = problem.arithmetic};
  std::vector<Arrays> ours = backend.run(algorithm, problem).outputs;
  require_like_outputs(fixture, ours);
  for (const std::string& name : tensor_names(ours)) {
    if (!stored.contains(name)) assessment.skipped.push_back(name);
  }
  Assessor assessor(fixture, std::move(ours), assessment.rounding);
  for (const std::string& name : stored) {
    assessment.outputs.push_back(assessor.assess(name));
    assessment.verdict = std::max(assessment.verdict, assessment.outputs.back().verdict);
  }
  assessment.near_ties = assessor.near_ties();
  if (assessment.verdict == Verdict::wrong && fixture.arithmetic.empty()) {
    assessment.hints = hints_for(algorithm, problem, fixture.outputs, backend);
  }
  return assessment;
}

void check_outputs(const data::Fixture& fixture, const Backend& backend) {
  const Algorithm& algorithm = find_algorithm(fixture.algorithm);
  if (fixture.outputs.empty()) {
    check_problem(algorithm, fixture.problem);
    return;
  }
  std::vector<Arrays> ours = backend.run(algorithm, fixture.problem).outputs;
  require_like_outputs(fixture, ours);
  Assessor(fixture, std::move(ours), Rounding::production()).require_usable_types();
}

std::string_view to_string(Verdict verdict) {
  constexpr std::array kNames = {"identical", "within rounding", "wrong"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

std::string_view to_string(Finding::Kind kind) {
  constexpr std::array kNames = {"non-finite", "missing",          "scaled",       "misplaced",
                                 "repeated",   "shard boundaries", "low precision"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string to_string(const Location& location) {
  return fmt::format("rank {} [{}]", location.rank, fmt::join(location.index, ", "));
}

}  // namespace twinrank::validate
