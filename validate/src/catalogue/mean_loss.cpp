// Divides the gradients that add up a whole group's tokens, in twinrank's outputs and in the
// reference's.

#include "catalogue/mean_loss.h"

#include <algorithm>

#include "catalogue/references/references.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

double ranks_in_group(const Problem& problem) {
  return static_cast<double>(problem.world_size()) /
         static_cast<double>(problem.parameters.integer("dp"));
}

}  // namespace

void require_group_gradients(const AlgorithmRecord& record) {
  if (std::ranges::any_of(record.outputs, &OutputRecord::sums_over_group)) return;
  internal::refuse(
      "a mean loss changes no output of {}, which sums no weight's gradient over the ranks; leave "
      "the declaration out",
      record.name);
}

void divide_by_group_size(std::vector<Arrays>& outputs, const AlgorithmRecord& record,
                          const Problem& problem) {
  const double ranks = ranks_in_group(problem);
  for (Arrays& rank : outputs) {
    for (auto& [name, tensor] : rank) {
      if (!record.output(name).sums_over_group) continue;
      if (!is_working_float(tensor.dtype())) {
        internal::refuse("a mean loss divides '{}', which is {}; use a floating type", name,
                         tensor.dtype());
      }
      std::vector<float> values(tensor.shape().elements());
      for (std::int64_t i = 0; i < std::ssize(values); ++i) {
        values[i] = static_cast<float>(tensor.number_at(i) / ranks);
      }
      tensor = Array::from_floats(tensor.type(), values);
    }
  }
}

void divide_by_group_size(Answer& answer, const AlgorithmRecord& record, const Problem& problem) {
  const double ranks = ranks_in_group(problem);
  for (Named<Expected>& rank : answer) {
    for (auto& [name, tensor] : rank) {
      if (!record.output(name).sums_over_group) continue;
      // The code may store the sum before it divides, and may round the factor, such as 1/3.
      const Roundoff stored = Roundoff::of(tensor.type.dtype) * 2;
      for (std::int64_t i = 0; i < std::ssize(tensor.values); ++i) {
        const Noisy sum = stored(references::element_of(tensor, i));
        references::set_element(tensor, i, {sum.value / ranks, sum.variance / square(ranks)});
      }
    }
  }
}

bool fits_a_mean_loss(const Assessment& assessment, const AlgorithmRecord& record) {
  const auto is_divided = [](const Finding& finding) {
    return finding.factor && *finding.factor < 1 && std::ranges::count(finding.groups, "group") > 0;
  };
  return std::ranges::all_of(assessment.outputs, [&](const OutputAssessment& output) {
    return output.verdict != Verdict::wrong || (record.output(output.name).sums_over_group &&
                                                std::ranges::any_of(output.findings, is_divided));
  });
}

}  // namespace twinrank::validate
