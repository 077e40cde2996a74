// Tests an algorithm that is not built in, as a user would write it: a row-parallel linear layer, y
// = the sum over ranks of x w, whose partial sums travel around a ring. A sweep generates many
// small problems, and judges the outputs against a float64 reference.

#include <cmath>

#include "support/arrays.h"
#include "twinrank/core/ops.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate {
namespace {

using testing::AllOf;
using testing::HasSubstr;

struct RowParallelCode {
  /// If false, the partial sums are rounded to the input's type at every hop.
  bool sends_float32 = true;
  /// An injected fault: rank 1 multiplies its result by this factor.
  float factor_on_rank_1 = 1;
};

Algorithm row_parallel_linear(RowParallelCode code) {
  return {.name = "row-parallel",
          .describe = [code](const Rank& rank, const Parameters&, const Tensors& in) {
            const Group ring = rank.world();
            const DType input_type = in.at("x").dtype();
            const DType sent = code.sends_float32 ? DType::float32 : input_type;
            const Tensor partial = matmul(in.at("x"), in.at("w"), {.dtype = sent});
            Tensor sum = partial;
            for (int hop = 1; hop < ring.size(); ++hop) sum = add(ring.shift(sum, 1), partial);
            if (ring.index() == 1) sum = multiply(sum, code.factor_on_rank_1);
            return Tensors{{"y", convert(sum, input_type)}};
          }};
}

Problem row_parallel_problem(Choices& choices, DType dtype, std::int64_t m, std::int64_t n) {
  const std::int64_t k = choices.size("k", {1, 7, 40});
  Problem problem;
  for (int rank = 0; rank < choices.world_size(); ++rank) {
    problem.inputs.push_back({{"x", choices.values("x", rank, {dtype, {m, k}})},
                              {"w", choices.values("w", rank, {dtype, {k, n}}, 1 / std::sqrt(k))}});
  }
  return problem;
}

Problem any_small_problem(Choices& choices) {
  return row_parallel_problem(choices, choices.float_type(), choices.size("m", {1, 3, 12, 0}),
                              choices.size("n", {1, 2, 9}));
}

Problem bfloat16_problem(Choices& choices) {
  return row_parallel_problem(choices, DType::bfloat16, /*m=*/48, /*n=*/8);
}

/// The variances describe code that accumulates in float32. The result passes through k additions
/// in the GEMM and one for each hop. Each addition errs by at most float32's unit roundoff, 2^-24,
/// times the sum of the terms' magnitudes.
Answer reference_with_variances(const Problem& problem) {
  const Array& first_x = problem.inputs[0].at("x");
  const std::int64_t k = first_x.shape()[1];
  const std::int64_t n = problem.inputs[0].at("w").shape()[1];
  Expected y{.type = {first_x.dtype(), {first_x.shape()[0], n}}};
  for (std::int64_t i = 0; i < y.type.shape.elements(); ++i) {
    double sum = 0;
    double magnitudes = 0;
    for (const Arrays& inputs : problem.inputs) {
      const Array& x = inputs.at("x");
      const Array& w = inputs.at("w");
      for (std::int64_t j = 0; j < k; ++j) {
        const double term = x.number_at((i / n * k) + j) * w.number_at((j * n) + (i % n));
        sum += term;
        magnitudes += std::abs(term);
      }
    }
    y.values.push_back(sum);
    y.variances.push_back(static_cast<double>(k + problem.world_size()) *
                          std::pow(0x1p-24 * magnitudes, 2));
  }
  return Answer(problem.world_size(), {{"y", y}});
}

Answer reference_without_variances(const Problem& problem) {
  Answer answer = reference_with_variances(problem);
  for (Named<Expected>& rank : answer) rank.at("y").variances.clear();
  return answer;
}

/// The reason for the sweep's failure, or nothing if the sweep passed.
std::string failure_reason(const Subject& subject, const SweepOptions& options) {
  const SweepResult result = sweep(subject, simulate::Backend(), options);
  EXPECT_EQ(result.refused, 0);
  return result.failure ? result.failure->reason : "";
}

TEST(UserAlgorithm, PassesOnManySeedsWhenCorrect) {
  const std::vector<Subject> subjects = {
      {row_parallel_linear({}), any_small_problem, reference_with_variances},
      {row_parallel_linear({}), any_small_problem, reference_without_variances},
      {row_parallel_linear({.sends_float32 = false}), any_small_problem,
       reference_without_variances}};
  for (const Subject& subject : subjects) {
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      EXPECT_EQ(failure_reason(subject, {.seed = seed, .cases_per_world = 2}), "")
          << "subject " << &subject - subjects.data() << ", seed " << seed;
    }
  }
}

// The two faults below change no element by more than 2% of the output's largest magnitude, so a
// fixed tolerance that is wide enough for bfloat16 would pass both.

const SweepOptions kFewSmallWorlds{.cases_per_world = 4, .world_sizes = {1, 2, 3, 4}};

TEST(UserAlgorithm, IsCaughtTwoPercentOffInBfloat16WithoutVariances) {
  const Subject subject{row_parallel_linear({.factor_on_rank_1 = 1.02F}), bfloat16_problem,
                        reference_without_variances};
  EXPECT_THAT(failure_reason(subject, kFewSmallWorlds),
              AllOf(HasSubstr("rank 1: output 'y' has"), HasSubstr("elements, on rank 1;"),
                    HasSubstr("scaled: by 1.02")));
}

TEST(UserAlgorithm, IsCaughtSendingBfloat16WhereItsVariancesPromiseFloat32) {
  Subject subject{row_parallel_linear({}), bfloat16_problem, reference_with_variances};
  EXPECT_EQ(failure_reason(subject, kFewSmallWorlds), "");
  subject.algorithm = row_parallel_linear({.sends_float32 = false});
  EXPECT_THAT(failure_reason(subject, kFewSmallWorlds),
              AllOf(HasSubstr("rank 0: output 'y' has"), HasSubstr("on ranks 0-1")));
}

TEST(UserAlgorithm, HasItsFindingsNamedByItsLayouts) {
  const Subject subject{row_parallel_linear({.factor_on_rank_1 = 2}), bfloat16_problem,
                        reference_without_variances};
  const auto one_rank_in_each_group = [](const Problem& problem, std::string_view) {
    return OutputLayout().with_data_parallel_size(problem.world_size());
  };
  const SweepResult result =
      sweep_with_layouts(subject, one_rank_in_each_group, simulate::Backend(), kFewSmallWorlds);
  EXPECT_THAT(result.failure.value_or(SweepFailure{}).reason, HasSubstr("size of the dp group"));
}

TEST(UserAlgorithm, FailsIfItsReferenceIsMalformed) {
  const Subject subject{row_parallel_linear({}), bfloat16_problem, [](const Problem& problem) {
                          Answer answer = reference_without_variances(problem);
                          answer[0].at("y").values.pop_back();
                          return answer;
                        }};
  EXPECT_THAT(failure_reason(subject, kFewSmallWorlds),
              AllOf(HasSubstr("output 'y' cannot be judged"), HasSubstr("values has size 383")));
}

}  // namespace
}  // namespace twinrank::validate
