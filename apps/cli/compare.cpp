// `twinrank compare`: compares two fixtures (HDF5 files of every rank's tensors) bit for bit.

#include "command.h"
#include "twinrank/validate/report.h"

namespace twinrank::apps {
namespace {

Report compare(const Arguments& arguments) {
  const std::string& left = arguments.operands()[0];
  const std::string& right = arguments.operands()[1];
  const ProgressLine progress("Comparing");
  const validate::FileComparison comparison = validate::compare_files(left, right);
  Report report = library_report(validate::comparison_text(comparison, left, right),
                                 validate::comparison_json(comparison, left, right));
  if (!comparison.identical()) report.status = ExitStatus::differs_or_faulty;
  return report;
}

}  // namespace

Command compare_command() {
  return {.name = "compare",
          .summary = "Compare two fixtures bit for bit, and name the first operation that differs",
          .usage = "A.h5 B.h5",
          .details =
              "Naming the operation needs fixtures that were written by `twinrank run\n"
              "--digests`.",
          .example = "ring-out.h5 ring-elsewhere.h5",
          .operands = {.least = 2, .most = 2, .file = reads(FileKind::fixture)},
          .run = compare};
}

}  // namespace twinrank::apps
