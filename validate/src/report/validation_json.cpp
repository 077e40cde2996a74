// The JSON of `twinrank validate --json`. Scripts rely on these keys, which docs/command.md lists.

#include "report/validation.h"
#include "twinrank/core/internal/report.h"

namespace twinrank::validate::report {
namespace {

using internal::Json;
using internal::or_null;

Json location_json(const std::optional<Location>& location) {
  return location ? Json{{"rank", location->rank}, {"index", location->index}} : Json();
}

/// The values are strings, because a JSON number cannot hold NaN, infinity or every int64.
Json mismatch_json(const std::optional<Mismatch>& mismatch) {
  if (!mismatch) return nullptr;
  Json json = location_json(mismatch->location);
  json.update({{"value", mismatch->value},
               {"expected", mismatch->expected},
               {"ulps", or_null(mismatch->ulps)}});
  return json;
}

Json finding_json(const Finding& finding) {
  return {{"kind", to_string(finding.kind)},
          {"text", finding.text},
          {"location", location_json(finding.location)},
          {"belongs_at", location_json(finding.belongs_at)},
          {"factor", or_null(finding.factor)},
          {"groups", finding.groups},
          {"rounding", finding.rounding}};
}

/// One table for each field of the cells, indexed as [row of ranks][column of positions].
Json map_json(const ErrorMap& map) {
  if (map.cells.empty()) return nullptr;
  const auto table_of = [&](auto ErrorMap::Cell::* field) {
    Json rows = Json::array();
    for (const auto& cells : map.cells) {
      Json& row = rows.emplace_back(Json::array());
      for (const ErrorMap::Cell& cell : cells) row.push_back(cell.*field);
    }
    return rows;
  };
  return {{"axis", or_null(map.axis)},
          {"rank_edges", map.rank_edges},
          {"position_edges", map.position_edges},
          {"elements", table_of(&ErrorMap::Cell::elements)},
          {"wrong_elements", table_of(&ErrorMap::Cell::wrong_elements)},
          {"error_ratio", table_of(&ErrorMap::Cell::error_ratio)}};
}

/// The error ratio is null for an output whose every bit must match, since no rounding is expected.
Json output_json(const OutputAssessment& output) {
  Json findings = Json::array();
  for (const Finding& finding : output.findings) findings.push_back(finding_json(finding));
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

/// One element of "files", which is also `Validation.details` in Python.
Json file_json(const Validation& validation) {
  const Assessment& assessment = validation.assessment;
  Json json{{"file", validation.name},
            {"algorithm", validation.algorithm},
            {"world_size", validation.world_size},
            {"verdict", to_string(assessment.verdict)},
            {"identical", assessment.verdict == Verdict::identical},
            {"arithmetic", to_string(assessment.arithmetic)},
            {"bitwise", !assessment.rounding && !validation.is_measured},
            {"rounding", assessment.rounding ? Json(assessment.rounding->names()) : Json()},
            {"outputs", Json::array()},
            {"skipped", assessment.skipped},
            {"hints", assessment.hints},
            {"near_ties", Json::array()}};
  for (const auto& output : assessment.outputs) json["outputs"].push_back(output_json(output));
  for (const NearTie& tie : assessment.near_ties) {
    json["near_ties"].push_back({{"rank", tie.rank},
                                 {"token", tie.token},
                                 {"experts", tie.experts},
                                 {"went_another_way", tie.went_another_way}});
  }
  return json;
}

}  // namespace

std::string validation_json(Validations validations, Verdict worst_verdict) {
  Json json{{"verdict", to_string(worst_verdict)},
            {"identical", worst_verdict == Verdict::identical},
            {"files", Json::array()}};
  for (const auto& validation : validations) json["files"].push_back(file_json(*validation));
  return internal::json_text(json);
}

}  // namespace twinrank::validate::report
