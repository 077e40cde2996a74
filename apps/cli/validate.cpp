#include <fmt/ranges.h>

#include <limits>

#include "backend_flags.h"
#include "command.h"
#include "common_flags.h"
#include "reports/validation_report.h"

namespace twinrank::apps {
namespace {

validate::AssessOptions assess_options(const Arguments& arguments) {
  validate::AssessOptions options{.bitwise = arguments.has("bitwise"),
                                  .arithmetic = arithmetic_from(arguments)};
  if (const auto list = arguments.text("rounding")) {
    if (options.bitwise) internal::refuse("--bitwise allows no --rounding; leave one out");
    options.rounding =
        internal::placed("--rounding", [&] { return validate::Rounding::parse(*list); });
  }
  return options;
}

Validation validate_file(const std::string& path, const Backend& backend,
                         const validate::AssessOptions& options, ProgressLine& progress) {
  progress.begin_stage("Reading");
  const data::Fixture fixture = data::read_fixture(path, {.exact = false});
  progress.begin_stage("Recomputing");
  return {path, fixture.algorithm, fixture.problem.world_size(),
          internal::placed(path, [&] { return validate::assess(fixture, backend, options); })};
}

Report joint_report(std::span<const Validation> validations) {
  auto verdict = validate::Verdict::identical;
  for (const Validation& each : validations) verdict = std::max(verdict, each.assessment.verdict);
  Report report{.json = {{"verdict", to_string(verdict)},
                         {"identical", verdict == validate::Verdict::identical}}};
  for (const Validation& validation : validations) {
    const Report file = validation_report(validation);
    report.text += file.text;
    report.json["files"].push_back(file.json);
    report.status = std::max(report.status, file.status);
  }
  return report;
}

Report validate_files(const Arguments& arguments) {
  const validate::AssessOptions options = assess_options(arguments);
  ProgressLine progress("Starting");
  // The float64 reference follows the run, and gives no share.
  const auto show_run = [&](double share) {
    if (share < 1) {
      progress.show_share(share);
    } else {
      progress.begin_stage("Judging");
    }
  };
  const ChosenBackend chosen = backend_from(arguments, {.progress = show_run});
  if (chosen.reports) {
    require_report_path(arguments, "output", arguments.operands());
    require_report_path(arguments, "junit", arguments.operands());
  }
  std::vector<Validation> validations;
  for (const std::string& path : arguments.operands()) {
    validations.push_back(validate_file(path, *chosen.backend, options, progress));
  }
  if (!chosen.reports) return silence();

  Report report = joint_report(validations);
  for (const auto& [flag, render] :
       {std::pair("output", &validation_html), {"junit", &validation_junit}}) {
    if (const auto path = arguments.text(flag))
      add_written(flag, *path, render(validations), report);
  }
  return report;
}

}  // namespace

Command validate_command() {
  return {"validate",
          "Say whether fixtures' outputs are identical, within rounding or wrong, and where",
          "F.h5... [--bitwise | --rounding LIST] [-o REPORT.html] [--junit OUT.xml]",
          "ring-out.h5 --rounding default,scores -o report.html",
          1,
          std::numeric_limits<std::size_t>::max(),
          with_backend_flags(
              {{"bitwise", nullptr, "demand twinrank's bits; the default for twinrank's outputs"},
               {"rounding", "LIST", "where the code rounds; `twinrank list rounding` shows where"},
               kArithmeticFlag,
               {"output,o", "REPORT.html", "write a map of the error by rank and position"},
               {"junit", "OUT.xml", "write a test case for each output"}}),
          validate_files};
}

}  // namespace twinrank::apps
