// Looks up an algorithm's record, which holds all that validation knows about the algorithm, and
// converts the record to the forms that the judge and the sweep take.

#include "catalogue/record.h"

#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::validate {

const OutputRecord& AlgorithmRecord::output(std::string_view output_name) const {
  return internal::find_named(std::span(outputs), output_name, "output");
}

OutputLayout AlgorithmRecord::layout(std::string_view output_name, const Problem& problem) const {
  const OutputRecord& record = output(output_name);
  const auto data_parallel_size = static_cast<int>(problem.parameters.integer("dp"));
  const OutputLayout base = OutputLayout().with_data_parallel_size(data_parallel_size);
  if (record.role == OutputRecord::Role::jagged_data) return base.with_jagged_length();

  const std::optional<TokenAxis> tokens =
      record.token_axis ? record.token_axis(problem) : std::nullopt;
  if (!tokens) return base;
  const auto axis = static_cast<int>(tokens->axis);
  switch (tokens->holds) {
    case TokenAxis::Holds::contiguous_shard:
      return base.with_sequence_axis(axis, /*chunks=*/1);
    case TokenAxis::Holds::zigzag_shard:
      return base.with_sequence_axis(axis, /*chunks=*/2);
    case TokenAxis::Holds::gathered_sequence:
      return base.with_sequence_axis(axis, /*chunks=*/problem.world_size() / data_parallel_size);
    case TokenAxis::Holds::independent_tokens:
      break;
  }
  return base.with_token_axis(axis);
}

const AlgorithmRecord& find_record(std::string_view algorithm) {
  return internal::find_named(algorithm_records(), algorithm, "algorithm");
}

Subject catalogue_subject(std::string_view name) {
  const Algorithm& algorithm = find_algorithm(name);
  const AlgorithmRecord& record = find_record(algorithm.name);
  return {.algorithm = algorithm,
          .draw = record.generate,
          .reference = [&record](const Problem& problem) {
            return record.reference({problem.parameters, problem.inputs});
          }};
}

OutputLayouts catalogue_layouts(std::string_view name) {
  return [&record = find_record(name)](const Problem& problem, std::string_view output) {
    return record.layout(output, problem);
  };
}

}  // namespace twinrank::validate
