// Validations as JUnit XML, for CI systems. Each fixture is a test suite, and each output of the
// fixture is a test case.

#include <fmt/format.h>

#include <algorithm>

#include "report/validation.h"
#include "twinrank/core/internal/markup.h"

namespace twinrank::validate::report {
namespace {

using internal::escaped;

/// A wrong output is a failure. Any other output passes, with its verdict as the test's output.
std::string test_case_body(const OutputAssessment& output) {
  const std::string summary = escaped(summary_of(output));
  if (output.verdict != Verdict::wrong) {
    return fmt::format("<system-out>{}{}{}</system-out>", to_string(output.verdict),
                       summary.empty() ? "" : ": ", summary);
  }
  std::string details;
  for (const auto& [label, detail] : details_of(output)) {
    details += fmt::format("{}: {}\n", label, detail);
  }
  return fmt::format(R"(<failure type="wrong" message="{}">{}</failure>)", summary,
                     escaped(details));
}

std::string test_suite_xml(const Validation& validation) {
  const Assessment& assessment = validation.assessment;
  const std::string suite = escaped(validation.name);
  std::string content;
  const auto add_case = [&](const std::string& name, const std::string& outcome) {
    content += fmt::format("    <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n", suite,
                           escaped(name), outcome);
  };
  for (const auto& output : assessment.outputs) add_case(output.name, test_case_body(output));
  for (const std::string& name : assessment.skipped) {
    add_case(name, R"(<skipped message="the fixture lacks this output"/>)");
  }
  std::string notes;
  for (const std::string& note : notes_on(validation)) notes += note + "\n";
  return fmt::format(
      "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\">\n"
      "{}    <system-out>{}</system-out>\n  </testsuite>\n",
      suite, assessment.outputs.size() + assessment.skipped.size(),
      std::ranges::count(assessment.outputs, Verdict::wrong, &OutputAssessment::verdict),
      assessment.skipped.size(), content, escaped(notes));
}

}  // namespace

std::string validation_junit(Validations validations) {
  std::string suites;
  for (const auto& validation : validations) suites += test_suite_xml(*validation);
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"twinrank "
      "validate\">\n{}</testsuites>\n",
      suites);
}

}  // namespace twinrank::validate::report
