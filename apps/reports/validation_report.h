#pragma once

// An assessment as text, JSON, HTML and JUnit XML.

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "reports/report.h"
#include "twinrank/validate/assess.h"

namespace twinrank::apps {

struct Validation {
  /// The file's path, or what else the fixture is called.
  std::string name;
  std::string algorithm;
  int world_size = 0;
  validate::Assessment assessment;
};

Report validation_report(const Validation& validation);
std::string validation_html(std::span<const Validation> validations);
std::string validation_junit(std::span<const Validation> validations);

// Words that the forms share.

/// What follows the verdict: "3 of 640 elements, on rank 1".
std::string summary_of(const validate::OutputAssessment& output);
/// Where and how it is wrong, each line with a label.
std::vector<std::pair<std::string, std::string>> details_of(
    const validate::OutputAssessment& output);
/// Lines on the rounding that was allowed, what was skipped, and near ties.
std::vector<std::string> notes_on(const validate::Assessment& assessment);

}  // namespace twinrank::apps
