// `twinrank check`: tests algorithms on random problems against their float64 references.

#include <filesystem>

#include "backend_flags.h"
#include "command.h"
#include "common_flags.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::apps {
namespace {

/// Saves the first failing problem, which the sweep has shrunk, as a fixture (an HDF5 file of every
/// rank's tensors) that `validate` takes.
void add_failure(const validate::SweepFailure& failure, const std::filesystem::path& folder,
                 Report& report) {
  const std::string path = folder / (failure.fixture.algorithm + "-failure.h5");
  data::write_fixture(path, failure.fixture);
  report.text += fmt::format("  {}\n  wrote {}, shrunk to {}\n", failure.reason, path,
                             counted(failure.fixture.problem.world_size(), "rank"));
  report.json["failure"] = {{"reason", failure.reason}, {"fixture", path}};
}

/// A problem is "refused" if the algorithm rejects its inputs, which is not a failure.
Report result_row(const std::string& algorithm, const validate::SweepResult& result) {
  Report row{
      fmt::format("{:25}{:8}{:9}{:7}\n", algorithm, result.passed, result.refused, result.wrong),
      {{"name", algorithm},
       {"passed", result.passed},
       {"refused", result.refused},
       {"wrong", result.wrong},
       {"refused_with_an_answer", result.refused_with_an_answer}}};
  if (result.refused_with_an_answer > 0) {
    row.text +=
        fmt::format("  the reference accepts {} of the problems that the algorithm refused\n",
                    result.refused_with_an_answer);
  }
  return row;
}

Report check(const Arguments& arguments) {
  constexpr std::uint64_t kMostCases = 1'000'000;
  // A subject is an algorithm together with its reference and its generator of random problems.
  std::vector<validate::Subject> subjects;
  for (const std::string& name :
       arguments.operands().empty() ? internal::names_of(catalogue()) : arguments.operands()) {
    subjects.push_back(validate::catalogue_subject(name));
  }
  const ChosenBackend chosen = backend_from(arguments);
  validate::SweepOptions options{
      .seed = seed_from(arguments),
      .arithmetic = arithmetic_from(arguments).value_or(Arithmetic::portable)};
  options.cases_per_world =
      static_cast<int>(arguments.number("cases", 1, kMostCases).value_or(options.cases_per_world));

  Report report{
      fmt::format("{:25}{:>8}{:>9}{:>7}\n", "algorithm", "passed", "refused", "wrong"),
      {{"ok", true}, {"seed", options.seed}, {"arithmetic", to_string(options.arithmetic)}}};
  ProgressLine progress("Checking");
  for (std::size_t i = 0; i < subjects.size(); ++i) {
    const validate::Subject& subject = subjects[i];
    progress.show_fraction(static_cast<double>(i) / static_cast<double>(subjects.size()));
    // The outputs' layouts let a failure's reason name patterns, such as errors at shard
    // boundaries.
    const validate::SweepResult result = validate::sweep_with_layouts(
        subject, validate::catalogue_layouts(subject.algorithm.name), *chosen.backend, options);
    // Every process takes part in the sweep, but only the first records the result.
    if (!chosen.is_first_process) continue;
    Report row = result_row(subject.algorithm.name, result);
    if (result.failure) add_failure(*result.failure, arguments.text("output").value_or("."), row);
    report.text += row.text;
    report.json["algorithms"].push_back(row.json);
    if (!result.ok()) report.status = ExitStatus::differs_or_faulty;
  }
  report.json["ok"] = report.status == ExitStatus::success;
  return chosen.is_first_process ? report : empty_report();
}

}  // namespace

Command check_command() {
  return {.name = "check",
          .summary = "Test algorithms on awkward shapes against an unsharded float64 reference",
          .usage = "[ALGORITHM...] [--seed S]",
          .details =
              "Without an algorithm's name, every algorithm is tested. A problem that fails is\n"
              "shrunk to a small one, and saved as the fixture ALGORITHM-failure.h5.",
          .example = "causal-conv1d all-to-all --cases 5",
          .operands = {.least = 0, .most = Operands::kAnyNumber},
          .flags = with_backend_flags(
              {kSeedFlag,
               kArithmeticFlag,
               {"cases", "N", "number of random problems for each world size; the default is 30"},
               {"output,o", "FOLDER",
                "where to save failing problems; the default is the current folder"}}),
          .run = check};
}

}  // namespace twinrank::apps
