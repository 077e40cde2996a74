// The report of `twinrank validate` as plain text, and the sentences that the HTML and JUnit
// reports reuse.

#include "report/validation.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "twinrank/core/internal/format.h"

namespace twinrank::validate::report {
namespace {

using internal::counted;

/// "rank 1 [0, 3] is 0.5 and should be 0.25", with the distance in ulps if both values are finite.
std::string mismatch_text(const Mismatch& mismatch) {
  return fmt::format("{} is {} and should be {}{}", to_string(mismatch.location), mismatch.value,
                     mismatch.expected,
                     mismatch.ulps ? fmt::format(" ({})", counted(*mismatch.ulps, "ulp")) : "");
}

/// In a near tie, two experts' router scores are so close that rounding may decide the top-k, so
/// either choice is correct. Tokens that were routed differently from float64 are listed first.
std::string near_ties_text(std::span<const NearTie> ties) {
  constexpr std::size_t kMostListed = 4;
  std::vector<NearTie> listed(ties.begin(), ties.end());
  const auto unchanged = std::ranges::stable_partition(listed, &NearTie::went_another_way);
  const auto rerouted_count = unchanged.begin() - listed.begin();
  std::vector<std::string> places;
  for (const NearTie& tie : std::span(listed).first(std::min(kMostListed, ties.size()))) {
    places.push_back(fmt::format("rank {} token {} (experts {})", tie.rank, tie.token,
                                 fmt::join(tie.experts, ", ")));
  }
  return fmt::format(
      "near ties in routing, which are not errors: {}, of which {} chose other experts than "
      "float64 does: {}{}",
      counted(ties.size(), "token"), rerouted_count, fmt::join(places, "; "),
      ties.size() > kMostListed ? "; the JSON lists all" : "");
}

/// Capitals make a wrong verdict stand out in a terminal.
std::string_view verdict_text(Verdict verdict) {
  return verdict == Verdict::wrong ? "WRONG" : to_string(verdict);
}

std::string outputs_text(std::span<const OutputAssessment> outputs) {
  std::size_t name_width = 0;
  for (const auto& output : outputs) name_width = std::max(name_width, output.name.size());
  std::string text;
  for (const OutputAssessment& output : outputs) {
    const std::string summary = summary_of(output);
    text += fmt::format("  {:{}}  {}{}{}\n", output.name, name_width, verdict_text(output.verdict),
                        summary.empty() ? "" : ": ", summary);
    for (const auto& [label, detail] : details_of(output)) {
      text += fmt::format("      {}: {}\n", label, detail);
    }
  }
  return text;
}

/// Of a model's many tensors only the first wrong one is shown, since it causes the later ones.
/// The first note says what went wrong, and so comes before the tensors.
std::string measured_text(const Validation& validation) {
  constexpr std::size_t kMostListed = 6;
  const Assessment& assessment = validation.assessment;
  std::span<const OutputAssessment> shown = assessment.outputs;
  std::span<const std::string> notes = assessment.hints;
  std::string text =
      fmt::format("{}: {} ({} on {}: {})\n", validation.name, verdict_text(assessment.verdict),
                  validation.algorithm, counted(validation.world_size, "rank"),
                  counted(shown.size(), "tensor"));
  if (assessment.verdict == Verdict::wrong && !notes.empty()) {
    text += fmt::format("  {}\n", notes.front());
    notes = notes.subspan(1);
  }
  if (shown.size() > kMostListed) {
    const auto wrong = std::ranges::find(shown, Verdict::wrong, &OutputAssessment::verdict);
    shown = {wrong, wrong == shown.end() ? wrong : wrong + 1};
  }
  text += outputs_text(shown);
  for (const std::string& note : notes) text += fmt::format("  {}\n", note);
  return text;
}

}  // namespace

std::string summary_of(const OutputAssessment& output) {
  if (output.verdict == Verdict::identical) return "";
  std::vector<std::string> clauses;
  if (output.verdict == Verdict::wrong) {
    clauses.push_back(fmt::format("{} of {}, on {}", output.wrong_elements,
                                  counted(output.elements, "element"),
                                  internal::rank_list(output.wrong_ranks)));
  }
  if (!output.may_round) clauses.emplace_back("every bit must match");
  // If the only wrong elements are NaNs or infinities, the error ratio is 0 and would mislead.
  if (output.may_round && (output.error_ratio > 0 || clauses.empty())) {
    clauses.push_back(fmt::format("relative error {:.2g}, {:.3g} times what rounding gives",
                                  output.relative_error, output.error_ratio));
  }
  if (output.excused_nans > 0) {
    clauses.push_back(
        fmt::format("{} not judged, since a non-finite input can reach those elements",
                    counted(output.excused_nans, "NaN")));
  }
  return fmt::to_string(fmt::join(clauses, "; "));
}

std::vector<std::pair<std::string, std::string>> details_of(const OutputAssessment& output) {
  std::vector<std::pair<std::string, std::string>> details;
  details.reserve(output.findings.size() + 2);
  for (const Finding& finding : output.findings) {
    details.emplace_back(to_string(finding.kind), finding.text);
  }
  if (output.first) details.emplace_back("first", mismatch_text(*output.first));
  if (output.worst) details.emplace_back("worst", mismatch_text(*output.worst));
  return details;
}

std::vector<std::string> notes_on(const Validation& validation) {
  const Assessment& assessment = validation.assessment;
  if (validation.is_measured) return assessment.hints;
  std::vector<std::string> notes;
  if (!assessment.near_ties.empty()) notes.push_back(near_ties_text(assessment.near_ties));
  if (!assessment.skipped.empty()) {
    notes.push_back(fmt::format("skipped, since the fixture lacks these outputs: {}",
                                fmt::join(assessment.skipped, ", ")));
  }
  // The remaining notes explain differences, so identical outputs need none.
  if (assessment.verdict == Verdict::identical) return notes;
  notes.insert(notes.end(), assessment.hints.begin(), assessment.hints.end());
  if (assessment.rounding) {
    const std::vector<std::string> places = assessment.rounding->names();
    notes.push_back("rounding allowed: " +
                    (places.empty() ? "none" : fmt::to_string(fmt::join(places, ","))));
  } else {
    notes.push_back(
        fmt::format("compared bit for bit, in the {} arithmetic; `--rounding default` "
                    "allows other orders of summation",
                    to_string(assessment.arithmetic)));
  }
  return notes;
}

std::string validation_text(const Validation& validation) {
  if (validation.is_measured) return measured_text(validation);
  const Assessment& assessment = validation.assessment;
  std::string text =
      fmt::format("{}: {} ({} on {}: {})\n", validation.name, verdict_text(assessment.verdict),
                  validation.algorithm, counted(validation.world_size, "rank"),
                  fmt::join(internal::names_of(assessment.outputs), ", "));
  if (assessment.verdict != Verdict::identical) text += outputs_text(assessment.outputs);
  for (const std::string& note : notes_on(validation)) text += fmt::format("  {}\n", note);
  return text;
}

}  // namespace twinrank::validate::report
