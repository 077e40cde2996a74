// Judges the outputs of one generated problem against `answer`, the float64 reference's result, and
// puts the first failure into words. Names and types are checked first, because values can be
// compared only once those match.

#include "judge/first_failure.h"

#include <fmt/ranges.h>

#include "judge/judged_output.h"
#include "judge/roundoff.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

/// Describes the first output that is missing, unexpected or of the wrong type.
std::optional<std::string> first_type_failure(const std::vector<Arrays>& outputs,
                                              const Answer& answer) {
  if (answer.size() != outputs.size()) {
    return fmt::format("the problem has {}, but the reference gives outputs for {}",
                       internal::counted(outputs.size(), "rank"), answer.size());
  }
  for (std::size_t rank = 0; rank < outputs.size(); ++rank) {
    for (const auto& [name, expected] : answer[rank]) {
      const auto output = outputs[rank].find(name);
      if (output == outputs[rank].end()) {
        return fmt::format("rank {}: output '{}' is missing", rank, name);
      }
      if (output->second.type() != expected.type) {
        return fmt::format("rank {}: output '{}' is {}, but should be {}", rank, name,
                           output->second.type(), expected.type);
      }
    }
    for (const auto& [name, array] : outputs[rank]) {
      if (!answer[rank].contains(name)) {
        return fmt::format("rank {}: the reference gives no output '{}'", rank, name);
      }
    }
  }
  return std::nullopt;
}

/// Code with a 16-bit input may round intermediate results to that type, even for a float32 output.
DType narrowest_input_type(const Problem& problem) {
  DType narrowest = DType::float32;
  for (const Arrays& inputs : problem.inputs) {
    for (const auto& [name, array] : inputs) {
      // FP8 inputs are only multiplied, and no intermediate result has their type.
      if (is_float8(array.dtype())) continue;
      if (Roundoff::of(array.dtype()).relative > Roundoff::of(narrowest).relative) {
        narrowest = array.dtype();
      }
    }
  }
  return narrowest;
}

std::string failure_text(const std::string& name, const OutputAssessment& output) {
  const Mismatch first = output.first.value_or(Mismatch{});
  std::string text = fmt::format(
      "rank {}: output '{}' has {} at [{}], but should have {}{}; wrong in {} of {}, on {}",
      first.location.rank, name, first.value, fmt::join(first.location.index, ", "),
      output.may_round ? "" : "exactly ", first.expected, output.wrong_elements,
      internal::counted(output.elements, "element"), internal::rank_list(output.wrong_ranks));
  for (const Finding& finding : output.findings) {
    text += fmt::format("; {}: {}", to_string(finding.kind), finding.text);
  }
  return text;
}

}  // namespace

std::optional<std::string> first_failure(const Problem& problem, const std::vector<Arrays>& outputs,
                                         const Answer& answer, const OutputLayouts& layouts,
                                         double least_magnitude) {
  if (auto failure = first_type_failure(outputs, answer)) return failure;
  const JudgeOptions options = JudgeOptions()
                                   .with_intermediate_type(narrowest_input_type(problem))
                                   .with_least_magnitude(least_magnitude);
  for (const auto& [name, expected] : by_output(answer)) {
    try {
      const OutputAssessment output =
          judge(on_each_rank(outputs, name), expected, layouts(problem, name), options);
      if (output.verdict == Verdict::wrong) return failure_text(name, output);
    } catch (const InputError& error) {
      // The reference or the layout is malformed, which fails the case as a wrong output does.
      return fmt::format("output '{}' cannot be judged: {}", name, error.what());
    }
  }
  return std::nullopt;
}

}  // namespace twinrank::validate
