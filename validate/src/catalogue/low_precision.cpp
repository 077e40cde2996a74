// Explains errors that look like noise. The output is judged again with more rounding allowed, and
// the smallest addition that makes it pass is reported. A "place" is a point in the computation
// where code may round, as `--rounding` lists them.

#include "catalogue/low_precision.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

#include "judge/roundoff.h"

namespace twinrank::validate {
namespace {

/// A guess at where the code rounds, in addition to the declared and the default places.
struct Hypothesis {
  std::vector<Rounding::Place> places;
  /// The hypothesis is dropped if the errors are smaller than this fraction of what it predicts,
  /// because rounding that allows far more error than was seen would explain any small bug.
  double least_error_ratio = 0;
};

/// The hypotheses to try, in tiers from the smallest added error to the largest. The errors of the
/// hypotheses in one tier are too similar to tell apart, so all that fit are reported.
std::vector<std::vector<Hypothesis>> hypothesis_tiers(const AlgorithmRecord& record,
                                                      const Problem& problem) {
  using enum Rounding::Place;
  const bool is_float32 = std::ranges::none_of(problem.inputs.front(), [](const auto& input) {
    return is_narrow_float(input.second.dtype());
  });
  // A place rounds to a 16-bit type. With float32 inputs that happens only under autocast, so the
  // hypothesis then includes computing in bfloat16.
  const auto rounds_at = [&](Rounding::Place place) {
    // `merges` also allows for a 16-bit softmax_lse. Few rings have one, and its error is by far
    // the largest, so a real ring can have much less error than this hypothesis predicts.
    return Hypothesis{.places = is_float32 ? std::vector{bfloat16, place} : std::vector{place},
                      .least_error_ratio = place == merges ? 0 : 0.4};
  };
  // The tiers are: the default places alone; TF32 and then autocast, for float32 inputs; the places
  // that are particular to this algorithm; and a 16-bit accumulator.
  std::vector<std::vector<Hypothesis>> tiers = {{Hypothesis{}}};
  if (is_float32) {
    tiers.push_back({Hypothesis{.places = {tf32}}});
    tiers.push_back({Hypothesis{.places = {bfloat16}}});
  }
  std::ranges::transform(record.optional_rounding, std::back_inserter(tiers.emplace_back()),
                         rounds_at);
  tiers.push_back({rounds_at(accumulators)});
  return tiers;
}

/// Adds the default places and the hypothesis's places to `rounding`.
Rounding loosened(Rounding rounding, const Hypothesis& hypothesis) {
  for (const RoundingPlace& each : rounding_places()) {
    if (each.in_production) rounding = rounding.with(each.place);
  }
  for (const Rounding::Place place : hypothesis.places) rounding = rounding.with(place);
  return rounding;
}

Finding low_precision_finding(const Rounding& declared, const Hypothesis& hypothesis) {
  const Rounding looser = loosened(declared, hypothesis);
  Finding finding{Finding::Kind::low_precision};
  std::vector<std::string> causes;
  std::string flag_value = "default";
  for (const RoundingPlace& each : rounding_places()) {
    if (!looser.has(each.place)) continue;
    if (!declared.has(each.place)) finding.rounding.emplace_back(each.name);
    if (!each.in_production) flag_value += fmt::format(",{}", each.name);
    if (std::ranges::count(hypothesis.places, each.place) > 0) causes.emplace_back(each.meaning);
  }
  if (causes.empty()) causes.emplace_back("code rounds in all the usual places");
  finding.text = fmt::format(
      "the error is everywhere, as when {}; a small bug looks the same, so pass `--rounding {}` "
      "only if your code really rounds there",
      fmt::join(causes, " and "), flag_value);
  return finding;
}

}  // namespace

std::vector<Finding> find_low_precision(
    const AlgorithmRecord& record, const Problem& problem, const Rounding& declared,
    const std::function<OutputAssessment(const Rounding&)>& judge_with) {
  std::vector<Finding> findings;
  for (const std::vector<Hypothesis>& tier : hypothesis_tiers(record, problem)) {
    for (const Hypothesis& hypothesis : tier) {
      const Rounding looser = loosened(declared, hypothesis);
      if (looser == declared) continue;
      const OutputAssessment output = judge_with(looser);
      if (output.verdict != Verdict::wrong && output.error_ratio >= hypothesis.least_error_ratio) {
        findings.push_back(low_precision_finding(declared, hypothesis));
      }
    }
    if (!findings.empty()) break;
  }
  return findings;
}

}  // namespace twinrank::validate
