// Each built-in algorithm has a record, which tells validation its reference, its generator and its
// outputs. These tests keep the records in step with the algorithms in core's catalogue.

#include "catalogue/record.h"

#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::validate {
namespace {

using internal::names_of;
using testing::UnorderedElementsAreArray;

TEST(Records, CoverEveryAlgorithmAndEveryOutput) {
  ASSERT_THAT(names_of(algorithm_records()), UnorderedElementsAreArray(names_of(catalogue())));
  for (const Algorithm& algorithm : catalogue()) {
    const AlgorithmRecord& record = find_record(algorithm.name);
    EXPECT_TRUE(record.reference && record.generate) << algorithm.name;
    EXPECT_THAT(names_of(record.outputs), UnorderedElementsAreArray(algorithm.outputs))
        << algorithm.name;
  }
}

TEST(Records, TellWeightGradientsFromActivationGradients) {
  using Role = OutputRecord::Role;
  for (const AlgorithmRecord& record : algorithm_records()) {
    for (const OutputRecord& output : record.outputs) {
      SCOPED_TRACE(record.name + ": " + output.name);
      const bool is_of_parameter = output.name.ends_with("weight") ||
                                   output.name.ends_with("bias") || output.name.ends_with("sinks");
      EXPECT_EQ(output.role == Role::weight_gradient || record.is_share(output.name),
                is_of_parameter);
      if (is_of_parameter) {
        EXPECT_FALSE(output.token_axis);
      } else if (output.name.starts_with("grad_")) {
        EXPECT_EQ(output.role, Role::activation_gradient);
      }
    }
  }
}

TEST(Records, FindTheAxisThatGrowsWithTheTokens) {
  // Each algorithm, with the size that sets its number of tokens.
  for (const auto& [name, size] : {std::pair("ring-attention-forward", "seq"),
                                   {"ulysses-attention", "seq"},
                                   {"moe", "tokens"},
                                   {"all-gather-linear", "seq"}}) {
    const Algorithm& algorithm = find_algorithm(name);
    const auto problem_with = [&](std::int64_t tokens) {
      Problem problem =
          generate(make_workload(algorithm, /*world_size=*/2, {{size, tokens}, {"backward", 1}}),
                   /*seed=*/0, simulate::Backend());
      problem.parameters = resolve(algorithm.parameters, problem.parameters);
      return problem;
    };
    // Doubling the tokens must double each output's recorded token axis, and change no other axis.
    const Problem shorter = problem_with(8);
    const Arrays before = simulate::Backend().run(algorithm, shorter).outputs[0];
    const Arrays after = simulate::Backend().run(algorithm, problem_with(16)).outputs[0];
    for (const auto& [output, array] : before) {
      Shape doubled = array.shape();
      if (const auto& token_axis = find_record(name).output(output).token_axis) {
        const auto axis = static_cast<int>(token_axis(shorter).value_or(TokenAxis{}).axis);
        doubled = doubled.with(axis, 2 * doubled[axis]);
      }
      EXPECT_EQ(after.at(output).shape(), doubled) << name << ": " << output;
    }
  }
}

}  // namespace
}  // namespace twinrank::validate
