// ValidationReport collects the assessments of fixtures. Each output format has its own file.

#include <algorithm>

#include "report/validation.h"
#include "twinrank/validate/report.h"

namespace twinrank::validate {

ValidationReport::ValidationReport(std::string name, const data::Fixture& fixture,
                                   Assessment assessment) {
  add(std::move(name), fixture, std::move(assessment));
}

void ValidationReport::add(std::string name, const data::Fixture& fixture, Assessment assessment) {
  validations_.push_back(std::make_shared<const report::Validation>(report::Validation{
      std::move(name), fixture.algorithm, fixture.problem.world_size(), std::move(assessment)}));
}

void ValidationReport::add_measured(std::string name, std::string subject, int world_size,
                                    std::vector<OutputAssessment> tensors,
                                    std::vector<std::string> notes) {
  Assessment assessment{.outputs = std::move(tensors), .hints = std::move(notes)};
  for (const OutputAssessment& tensor : assessment.outputs) {
    assessment.verdict = std::max(assessment.verdict, tensor.verdict);
  }
  validations_.push_back(std::make_shared<const report::Validation>(report::Validation{
      std::move(name), std::move(subject), world_size, std::move(assessment), true}));
}

Verdict ValidationReport::verdict() const {
  Verdict worst = Verdict::identical;
  for (const auto& validation : validations_)
    worst = std::max(worst, validation->assessment.verdict);
  return worst;
}

std::string ValidationReport::text() const {
  std::string text;
  for (const auto& validation : validations_) text += report::validation_text(*validation);
  return text;
}

std::string ValidationReport::json() const {
  return report::validation_json(validations_, verdict());
}

std::string ValidationReport::html() const { return report::validation_html(validations_); }

std::string ValidationReport::junit() const { return report::validation_junit(validations_); }

}  // namespace twinrank::validate
