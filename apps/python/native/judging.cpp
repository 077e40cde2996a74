// Bindings of the judge, for a model's tensors and a function's outputs. The caller has measured
// their rounding errors against float64.

#include <fmt/format.h>

#include "bindings.h"
#include "twinrank/validate/judge.h"
#include "twinrank/validate/report.h"

namespace twinrank::apps {
namespace {

using validate::Finding;
using validate::OutputAssessment;

/// A rank's tensor, its expected values, and their variances. Without those it must be exact.
using RankValues = std::tuple<Array, Array, std::optional<Array>>;

/// The judge takes all ranks for one algorithm's group, but a model's groups are not known.
void call_group_world(Finding& finding, std::size_t world_size) {
  if (finding.groups.empty() || !finding.factor) return;
  finding.groups = {"world"};
  finding.text =
      fmt::format(fmt::runtime(*finding.factor < 1 ? "by 1/{0}, and {0} is the size of the world"
                                                   : "by {0}, the size of the world"),
                  world_size);
}

OutputAssessment judge_ranks(const std::vector<std::optional<RankValues>>& ranks) {
  std::vector<Array> claimed(ranks.size());
  std::vector<validate::Expected> expected(ranks.size(),
                                           {.type = Array().type(), .may_round = false});
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::optional<RankValues>& given = ranks[rank];
    if (!given) continue;
    const auto& [tensor, values, variances] = *given;
    claimed[rank] = tensor;
    expected[rank] = {.type = tensor.type(),
                      .values = values.numbers(),
                      .may_round = variances.has_value(),
                      .variances = variances ? variances->numbers() : std::vector<double>()};
  }
  OutputAssessment result = validate::judge(claimed, expected);
  for (Finding& finding : result.findings) call_group_world(finding, ranks.size());
  return result;
}

std::optional<double> factor_of(const OutputAssessment& tensor) {
  for (const Finding& finding : tensor.findings) {
    if (finding.factor) return finding.factor;
  }
  return std::nullopt;
}

validate::ValidationReport report_judged(std::string name, std::string subject, int world_size,
                                         std::vector<OutputAssessment> tensors,
                                         std::vector<std::string> notes) {
  validate::ValidationReport report;
  report.add_measured(std::move(name), std::move(subject), world_size, std::move(tensors),
                      std::move(notes));
  return report;
}

}  // namespace

void bind_judging(nb::module_& module) {
  nb::class_<OutputAssessment>(module, "Judged")
      .def_rw("name", &OutputAssessment::name)
      .def_ro("relative_error", &OutputAssessment::relative_error)
      .def_ro("error_ratio", &OutputAssessment::error_ratio)
      .def_prop_ro("factor", &factor_of)
      .def_prop_ro("is_wrong", [](const OutputAssessment& self) {
        return self.verdict == validate::Verdict::wrong;
      });
  module.def("judge", &judge_ranks, WithoutLock());
  module.def("report_judged", &report_judged);
}

}  // namespace twinrank::apps
