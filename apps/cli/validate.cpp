// `twinrank validate`: checks the outputs stored in fixtures (HDF5 files of every rank's tensors),
// either bit for bit against a new run, or within rounding against a float64 reference.

#include "backend_flags.h"
#include "command.h"
#include "common_flags.h"
#include "twinrank/validate/report.h"

namespace twinrank::apps {
namespace {

validate::AssessOptions assess_options(const Arguments& arguments) {
  validate::AssessOptions options{.bitwise = arguments.has("bitwise"),
                                  .arithmetic = arithmetic_from(arguments)};
  if (const auto list = arguments.text("rounding")) {
    if (options.bitwise)
      internal::refuse("--bitwise and --rounding contradict each other; leave one out");
    options.rounding = internal::with_error_context(
        "--rounding", [&] { return validate::Rounding::parse(*list); });
  }
  return options;
}

validate::AssessScope assess_scope(const Arguments& arguments) {
  return validate::AssessScope()
      .with_mean_loss(arguments.has("mean-loss"))
      .with_every_row(arguments.has("every-row"));
}

/// Holds one fixture's tensors at a time, however many files are given.
void validate_file(const std::string& path, const Backend& backend,
                   const validate::AssessOptions& options, const validate::AssessScope& scope,
                   ProgressLine& progress, validate::ValidationReport& validation) {
  progress.begin_stage("Reading");
  // Any float64 reference outputs in the file (`exact`) are not needed, and are left unread.
  const data::Fixture fixture = data::read_fixture(path, {.exact = false});
  progress.begin_stage("Recomputing");
  validation.add(path, fixture, internal::with_error_context(path, [&] {
                   return validate::assess(fixture, backend, options, scope);
                 }));
}

Report validate_files(const Arguments& arguments) {
  const validate::AssessOptions options = assess_options(arguments);
  ProgressLine progress("Starting");
  // The back end reports its progress as it recomputes the outputs. The float64 reference that
  // follows does not, so the line changes to "Judging" once the back end reaches 100%.
  const auto show_run_progress = [&](double fraction) {
    if (fraction < 1) {
      progress.show_fraction(fraction);
    } else {
      progress.begin_stage("Judging");
    }
  };
  const ChosenBackend chosen = backend_from(arguments, {.progress = show_run_progress});
  validate::ValidationReport validation;
  for (const std::string& path : arguments.operands())
    validate_file(path, *chosen.backend, options, assess_scope(arguments), progress, validation);
  // Under mpirun, only process 0 reports.
  if (!chosen.is_first_process) return empty_report();

  Report report = library_report(validation.text(), validation.json());
  if (validation.verdict() == validate::Verdict::wrong) {
    report.status = ExitStatus::differs_or_faulty;
  }
  if (const auto path = arguments.text("output"))
    write_output("output", *path, validation.html(), report);
  if (const auto path = arguments.text("junit"))
    write_output("junit", *path, validation.junit(), report);
  return report;
}

}  // namespace

Command validate_command() {
  return {
      .name = "validate",
      .summary = "Say whether fixtures' outputs are identical, within rounding or wrong, and where",
      .usage = "F.h5... [--bitwise | --rounding LIST] [-o REPORT.html] [--junit OUT.xml]",
      .example = "ring-out.h5 --rounding default,scores -o report.html",
      .operands = {.least = 1, .most = Operands::kAnyNumber, .file = reads(FileKind::fixture)},
      .flags = with_backend_flags(
          {{"bitwise", kNoValue,
            "require outputs that are bit-identical to twinrank's; this is the default if twinrank "
            "computed the stored outputs"},
           {"rounding", "LIST",
            "the intermediate values that your code rounds to 16 bits, such as attention scores; "
            "`twinrank list rounding` shows the names"},
           {"mean-loss", kNoValue,
            "the loss is a mean over ranks, so a weight's gradient that adds up a whole group's "
            "tokens is divided by the group's size"},
           {"every-row", kNoValue, "judge all of a long sequence's attention, and not a sample"},
           kArithmeticFlag,
           {"output,o", "REPORT.html", "write a page that maps the error by rank and position",
            writes(FileKind::validation_html)},
           {"junit", "OUT.xml", "write JUnit XML, with a test case for each output",
            writes(FileKind::junit)}}),
      .run = validate_files};
}

}  // namespace twinrank::apps
