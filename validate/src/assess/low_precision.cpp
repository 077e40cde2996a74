#include "assess/low_precision.h"

#include <fmt/ranges.h>

namespace twinrank::validate {
namespace {

struct Suspect {
  std::vector<Rounding::Place> places;
  /// A place that allows far more error than there is would explain any small bug.
  double least_error_ratio = 0;
};

/// What else the code may be doing, the mildest first. Those of one tier are hard to tell apart.
std::vector<std::vector<Suspect>> tiers_of_suspects(const data::Fixture& fixture) {
  using enum Rounding::Place;
  const bool is_float32 = std::ranges::none_of(
      fixture.problem.inputs.front(),
      [](const auto& input) { return element_bytes(input.second.dtype()) == 2; });
  const auto narrow = [&](Rounding::Place place) {
    // Merges allow for a 16-bit softmax_lse too, which dwarfs the rest and few rings have.
    return Suspect{is_float32 ? std::vector{bfloat16, place} : std::vector{place},
                   place == merges ? 0 : 0.4};
  };
  std::vector<std::vector<Suspect>> tiers = {{Suspect{}}};
  if (is_float32) tiers.insert(tiers.end(), {{Suspect{{tf32}}}, {Suspect{{bfloat16}}}});
  if (fixture.algorithm.starts_with("ring")) tiers.push_back({narrow(merges), narrow(scores)});
  if (fixture.algorithm.starts_with("ulysses")) tiers.push_back({narrow(scores)});
  tiers.push_back({narrow(accumulators)});
  return tiers;
}

Rounding loosened(Rounding rounding, const Suspect& suspect) {
  for (const RoundingPlace& each : rounding_places()) {
    if (each.in_production) rounding = rounding.with(each.place);
  }
  for (const Rounding::Place place : suspect.places) rounding = rounding.with(place);
  return rounding;
}

Finding finding_for(const Rounding& declared, const Suspect& suspect) {
  const Rounding looser = loosened(declared, suspect);
  Finding finding{Finding::Kind::low_precision};
  std::vector<std::string> causes;
  std::string flag = "default";
  for (const RoundingPlace& each : rounding_places()) {
    if (!looser.has(each.place)) continue;
    if (!declared.has(each.place)) finding.rounding.emplace_back(each.name);
    if (!each.in_production) flag += fmt::format(",{}", each.name);
    if (std::ranges::count(suspect.places, each.place) > 0) causes.emplace_back(each.meaning);
  }
  if (causes.empty()) causes.emplace_back("code rounds in all the usual places");
  finding.text = fmt::format(
      "the error is everywhere, as when {}; a small bug looks the same, so only if your code does "
      "that, say `--rounding {}`",
      fmt::join(causes, " and "), flag);
  return finding;
}

}  // namespace

std::vector<Finding> find_low_precision(
    const data::Fixture& fixture, const Rounding& declared,
    const std::function<OutputAssessment(const Rounding&)>& judge_with) {
  std::vector<Finding> findings;
  for (const std::vector<Suspect>& tier : tiers_of_suspects(fixture)) {
    for (const Suspect& suspect : tier) {
      const Rounding looser = loosened(declared, suspect);
      if (looser == declared) continue;
      const OutputAssessment output = judge_with(looser);
      if (output.verdict != Verdict::wrong && output.error_ratio >= suspect.least_error_ratio) {
        findings.push_back(finding_for(declared, suspect));
      }
    }
    if (!findings.empty()) break;
  }
  return findings;
}

}  // namespace twinrank::validate
