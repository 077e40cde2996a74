#include "reports/validation_report.h"

#include <fmt/ranges.h>

#include "reports/report_parts.h"

namespace twinrank::apps {
namespace {

using validate::Verdict;

std::string mismatch_text(const validate::Mismatch& mismatch) {
  return fmt::format("{} is {} and should be {}{}", to_string(mismatch.location), mismatch.value,
                     mismatch.expected,
                     mismatch.ulps ? fmt::format(" ({})", counted(*mismatch.ulps, "ulp")) : "");
}

std::string near_ties_text(std::span<const validate::NearTie> ties) {
  constexpr std::size_t kMostListed = 4;
  std::vector<validate::NearTie> listed(ties.begin(), ties.end());
  const auto turned = std::ranges::stable_partition(listed, &validate::NearTie::went_another_way);
  std::vector<std::string> places;
  for (const validate::NearTie& tie : std::span(listed).first(std::min(kMostListed, ties.size()))) {
    places.push_back(fmt::format("rank {} token {} (experts {})", tie.rank, tie.token,
                                 fmt::join(tie.experts, ", ")));
  }
  return fmt::format("near ties in routing, not blamed: {}, of which {} went another way: {}{}",
                     counted(ties.size(), "token"), turned.begin() - listed.begin(),
                     fmt::join(places, "; "),
                     ties.size() > kMostListed ? "; the JSON lists all" : "");
}

Json location_json(const std::optional<validate::Location>& location) {
  return location ? Json{{"rank", location->rank}, {"index", location->index}} : Json();
}

Json mismatch_json(const std::optional<validate::Mismatch>& mismatch) {
  if (!mismatch) return nullptr;
  Json json = location_json(mismatch->location);
  json.update({{"value", mismatch->value},
               {"expected", mismatch->expected},
               {"ulps", or_null(mismatch->ulps)}});
  return json;
}

Json finding_json(const validate::Finding& finding) {
  return {{"kind", to_string(finding.kind)},
          {"text", finding.text},
          {"location", location_json(finding.location)},
          {"belongs_at", location_json(finding.belongs_at)},
          {"factor", or_null(finding.factor)},
          {"groups", finding.groups},
          {"rounding", finding.rounding}};
}

Json map_json(const validate::ErrorMap& map) {
  if (map.cells.empty()) return nullptr;
  const auto table_of = [&](auto validate::ErrorMap::Cell::* field) {
    Json rows = Json::array();
    for (const auto& cells : map.cells) {
      Json& row = rows.emplace_back(Json::array());
      for (const validate::ErrorMap::Cell& cell : cells) row.push_back(cell.*field);
    }
    return rows;
  };
  return {{"axis", or_null(map.axis)},
          {"rank_edges", map.rank_edges},
          {"position_edges", map.position_edges},
          {"elements", table_of(&validate::ErrorMap::Cell::elements)},
          {"wrong_elements", table_of(&validate::ErrorMap::Cell::wrong_elements)},
          {"error_ratio", table_of(&validate::ErrorMap::Cell::error_ratio)}};
}

Json output_json(const validate::OutputAssessment& output) {
  Json findings = Json::array();
  for (const validate::Finding& finding : output.findings)
    findings.push_back(finding_json(finding));
  return {{"name", output.name},
          {"verdict", to_string(output.verdict)},
          {"elements", output.elements},
          {"relative_error", output.relative_error},
          {"error_ratio", output.may_round ? Json(output.error_ratio) : Json()},
          {"excused_nans", output.excused_nans},
          {"wrong_ranks", output.wrong_ranks},
          {"wrong_elements", output.wrong_elements},
          {"first", mismatch_json(output.first)},
          {"worst", mismatch_json(output.worst)},
          {"findings", findings},
          {"map", map_json(output.map)}};
}

Json validation_json(const Validation& validation) {
  const validate::Assessment& assessment = validation.assessment;
  Json json{{"file", validation.name},
            {"algorithm", validation.algorithm},
            {"world_size", validation.world_size},
            {"verdict", to_string(assessment.verdict)},
            {"identical", assessment.verdict == Verdict::identical},
            {"arithmetic", to_string(assessment.arithmetic)},
            {"bitwise", !assessment.rounding},
            {"rounding", assessment.rounding ? Json(assessment.rounding->names()) : Json()},
            {"outputs", Json::array()},
            {"skipped", assessment.skipped},
            {"hints", assessment.hints},
            {"near_ties", Json::array()}};
  for (const auto& output : assessment.outputs) json["outputs"].push_back(output_json(output));
  for (const validate::NearTie& tie : assessment.near_ties) {
    json["near_ties"].push_back({{"rank", tie.rank},
                                 {"token", tie.token},
                                 {"experts", tie.experts},
                                 {"went_another_way", tie.went_another_way}});
  }
  return json;
}

std::string_view loud(Verdict verdict) {
  return verdict == Verdict::wrong ? "WRONG" : to_string(verdict);
}

std::string outputs_text(std::span<const validate::OutputAssessment> outputs) {
  std::size_t width = 0;
  for (const auto& output : outputs) width = std::max(width, output.name.size());
  std::string text;
  for (const validate::OutputAssessment& output : outputs) {
    const std::string summary = summary_of(output);
    text += fmt::format("  {:{}}  {}{}{}\n", output.name, width, loud(output.verdict),
                        summary.empty() ? "" : ": ", summary);
    for (const auto& [label, detail] : details_of(output)) {
      text += fmt::format("      {}: {}\n", label, detail);
    }
  }
  return text;
}

}  // namespace

std::string summary_of(const validate::OutputAssessment& output) {
  if (output.verdict == Verdict::identical) return "";
  std::vector<std::string> clauses;
  if (output.verdict == Verdict::wrong) {
    clauses.push_back(fmt::format("{} of {}, on {}", output.wrong_elements,
                                  counted(output.elements, "element"),
                                  internal::rank_list(output.wrong_ranks)));
  }
  if (!output.may_round) clauses.emplace_back("every bit must match");
  // Errors that are not finite have no size.
  if (output.may_round && (output.error_ratio > 0 || clauses.empty())) {
    clauses.push_back(fmt::format("relative error {:.2g}, {:.3g} times what rounding gives",
                                  output.relative_error, output.error_ratio));
  }
  if (output.excused_nans > 0) {
    clauses.push_back(fmt::format("{} not judged, as a NaN or an infinity can spread there",
                                  counted(output.excused_nans, "NaN")));
  }
  return fmt::to_string(fmt::join(clauses, "; "));
}

std::vector<std::pair<std::string, std::string>> details_of(
    const validate::OutputAssessment& output) {
  std::vector<std::pair<std::string, std::string>> details;
  details.reserve(output.findings.size() + 2);
  for (const validate::Finding& finding : output.findings) {
    details.emplace_back(to_string(finding.kind), finding.text);
  }
  if (output.first) details.emplace_back("first", mismatch_text(*output.first));
  if (output.worst) details.emplace_back("worst", mismatch_text(*output.worst));
  return details;
}

std::vector<std::string> notes_on(const validate::Assessment& assessment) {
  std::vector<std::string> notes;
  if (!assessment.near_ties.empty()) notes.push_back(near_ties_text(assessment.near_ties));
  if (!assessment.skipped.empty()) {
    notes.push_back(
        fmt::format("skipped, as they were not given: {}", fmt::join(assessment.skipped, ", ")));
  }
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

Report validation_report(const Validation& validation) {
  const validate::Assessment& assessment = validation.assessment;
  std::string text =
      fmt::format("{}: {} ({} on {}: {})\n", validation.name, loud(assessment.verdict),
                  validation.algorithm, counted(validation.world_size, "rank"),
                  fmt::join(internal::names_of(assessment.outputs), ", "));
  if (assessment.verdict != Verdict::identical) text += outputs_text(assessment.outputs);
  for (const std::string& note : notes_on(assessment)) text += fmt::format("  {}\n", note);
  return {text, validation_json(validation),
          assessment.verdict == Verdict::wrong ? ExitStatus::differs_or_faulty : ExitStatus::fine};
}

}  // namespace twinrank::apps
