#pragma once

// What a ValidationReport holds, and the functions that render each form of the report.

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "twinrank/validate/assess.h"

namespace twinrank::validate::report {

/// The assessment of one fixture.
struct Validation {
  /// What the report calls the fixture, usually its path.
  std::string name;
  std::string algorithm;
  int world_size = 0;
  Assessment assessment;
  /// Whether rounding was measured on a model, whose tensors may be thousands, and not declared.
  bool is_measured = false;
};

using Validations = std::span<const std::shared_ptr<const Validation>>;

std::string validation_text(const Validation& validation);
std::string validation_json(Validations validations, Verdict worst_verdict);
std::string validation_html(Validations validations);
std::string validation_junit(Validations validations);

// The sentences that the text, HTML and JUnit forms share.

/// The words after an output's verdict, such as "3 of 640 elements, on rank 1".
std::string summary_of(const OutputAssessment& output);
/// Where and how an output is wrong, as pairs of a label and a sentence.
std::vector<std::pair<std::string, std::string>> details_of(const OutputAssessment& output);
/// Remarks on the whole fixture: near ties in MoE routing, skipped outputs, hints, and the rounding
/// that was allowed.
std::vector<std::string> notes_on(const Validation& validation);

}  // namespace twinrank::validate::report
