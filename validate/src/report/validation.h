#pragma once

// An assessment as text, JSON, HTML and JUnit XML.

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "twinrank/validate/assess.h"

namespace twinrank::validate::report {

struct Validation {
  /// The file's path, or what else the fixture is called.
  std::string name;
  std::string algorithm;
  int world_size = 0;
  Assessment assessment;
};

using Validations = std::span<const std::shared_ptr<const Validation>>;

std::string validation_text(const Validation& validation);
std::string validation_json(Validations validations, Verdict worst_verdict);
std::string validation_html(Validations validations);
std::string validation_junit(Validations validations);

// Words that the forms share.

/// What follows the verdict: "3 of 640 elements, on rank 1".
std::string summary_of(const OutputAssessment& output);
/// Where and how it is wrong, each line with a label.
std::vector<std::pair<std::string, std::string>> details_of(const OutputAssessment& output);
/// Lines on the rounding that was allowed, what was skipped, and near ties.
std::vector<std::string> notes_on(const Assessment& assessment);

}  // namespace twinrank::validate::report
