#include <fmt/ranges.h>

#include <limits>

#include "backend_flags.h"
#include "command.h"
#include "common_flags.h"
#include "report_parts.h"
#include "twinrank/validate/recompute.h"

namespace twinrank::cli {
namespace {

Report validate_file(const std::string& path, const Backend& backend) {
  const data::Fixture fixture = data::read_fixture(path, {.exact = false});
  const validate::Verdict verdict =
      internal::placed(path, [&] { return validate::recompute(fixture, backend); });
  const bool identical = verdict.differences.empty();
  const Report differences = differences_report(verdict.differences, "the file", "twinrank");

  Report report{
      fmt::format("{}: {} ({} on {}: {})\n{}", path, identical ? "identical" : "DIFFERENT",
                  fixture.algorithm, counted(fixture.problem.world_size(), "rank"),
                  fmt::join(verdict.checked, ", "), differences.text),
      {{"file", path},
       {"algorithm", fixture.algorithm},
       {"identical", identical},
       {"checked", verdict.checked},
       {"skipped", verdict.skipped},
       {"differences", differences.json}},
      identical ? ExitStatus::fine : ExitStatus::differs_or_faulty};
  if (!verdict.skipped.empty()) {
    report.text += fmt::format("  skipped, as the file does not store them: {}\n",
                               fmt::join(verdict.skipped, ", "));
  }
  if (!identical && fixture.arithmetic.empty()) {
    report.text +=
        "  Other code computed these outputs, so the difference may be no more than rounding.\n";
  }
  return report;
}

Report validate_files(const Arguments& arguments) {
  const ChosenBackend chosen = backend_from(arguments);
  Report report{.json = {{"identical", true}, {"files", Json::array()}}};
  for (const std::string& path : arguments.operands()) {
    const Report file = validate_file(path, *chosen.backend);
    report.text += file.text;
    report.json["files"].push_back(file.json);
    report.status = std::max(report.status, file.status);
  }
  report.json["identical"] = report.status == ExitStatus::fine;
  return chosen.reports ? report : silence();
}

}  // namespace

Command validate_command() {
  return {"validate",
          "Recompute fixtures, and compare their stored outputs bit for bit",
          "F.h5...",
          "ring-out.h5",
          1,
          std::numeric_limits<std::size_t>::max(),
          with_backend_flags({}),
          validate_files};
}

}  // namespace twinrank::cli
