// Tests of `judge`, which compares the "claimed" tensors of the code under test with a reference's
// "expected" values. A "deviation" is the standard deviation of an element's rounding error.

#include "twinrank/validate/judge.h"

#include <cmath>
#include <limits>

#include "support/arrays.h"

namespace twinrank::validate {
namespace {

using test::throws_saying;
using testing::ElementsAre;
using testing::Field;

/// An output whose claimed values are the expected values, rounded to the output's type.
struct RandomOutput {
  RandomOutput(int ranks, const TensorType& type) {
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<double> values =
          test::random_array(std::to_string(rank), {DType::float32, type.shape}).numbers();
      expected.push_back({.type = type,
                          .values = values,
                          .may_round = true,
                          .variances = std::vector<double>(values.size())});
      claimed.emplace_back();
      claim(rank, [](double value, std::int64_t) { return value; });
    }
  }

  /// Sets one rank's claimed elements to `change(expected value, flat index)`.
  void claim(int rank, const std::function<double(double, std::int64_t)>& change) {
    std::vector<float> values;
    for (const double value : expected[rank].values) {
      values.push_back(static_cast<float>(change(value, std::ssize(values))));
    }
    claimed[rank] = Array::from_floats(expected[rank].type, values);
  }

  std::vector<Array> claimed;
  std::vector<Expected> expected;
};

TEST(Judge, ScoresOneRoundingAsOneDeviation) {
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    const RandomOutput output(/*ranks=*/2, {dtype, {64, 64}});
    const OutputAssessment result = judge(output.claimed, output.expected);
    EXPECT_EQ(result.verdict, Verdict::within_rounding);
    EXPECT_EQ(result.elements, 2 * 64 * 64);
    EXPECT_NEAR(result.error_ratio, 1, 0.05) << to_string(dtype);
  }
}

TEST(Judge, AllowsTheErrorThatTheVariancesDeclare) {
  RandomOutput output(/*ranks=*/1, {DType::float32, {32, 32}});
  output.claim(/*rank=*/0,
               [](double value, std::int64_t i) { return value + (i % 2 == 0 ? 1e-3 : -1e-3); });
  const auto verdict_with = [&](double deviation) {
    std::ranges::fill(output.expected[0].variances, deviation * deviation);
    return judge(output.claimed, output.expected).verdict;
  };
  EXPECT_EQ(verdict_with(1e-3), Verdict::within_rounding);
  // An error of 2 deviations is plausible in one element, but not in all 1024.
  EXPECT_EQ(verdict_with(0.5e-3), Verdict::wrong);
}

TEST(Judge, NamesTheGroupWhoseSizeIsTheFactor) {
  RandomOutput output(/*ranks=*/6, {DType::bfloat16, {8, 16}});
  output.claim(/*rank=*/4, [](double value, std::int64_t) { return 2 * value; });
  const OutputAssessment result =
      judge(output.claimed, output.expected, OutputLayout().with_data_parallel_size(2));
  EXPECT_THAT(result.wrong_ranks, ElementsAre(4));
  ASSERT_THAT(result.findings, ElementsAre(Field(&Finding::kind, Finding::Kind::scaled)));
  EXPECT_THAT(result.findings[0].groups, ElementsAre("dp"));
}

TEST(Judge, MapsErrorsByTokenAndFindsShardBoundaries) {
  RandomOutput output(/*ranks=*/2, {DType::float32, {16, 4}});
  // Token 8 starts the second of a zigzag shard's two chunks.
  output.claim(/*rank=*/1,
               [](double value, std::int64_t i) { return i / 4 == 8 ? value + 1 : value; });
  const auto judged_as = [&](const OutputLayout& layout) {
    return judge(output.claimed, output.expected, layout);
  };
  const OutputAssessment zigzag = judged_as(OutputLayout().with_sequence_axis(0, /*chunks=*/2));
  EXPECT_THAT(zigzag.findings, ElementsAre(Field(&Finding::kind, Finding::Kind::shard_boundaries)));
  EXPECT_EQ(zigzag.map.axis, 0);
  EXPECT_EQ(zigzag.map.cells.at(1).at(8).wrong_elements, 4);
  EXPECT_EQ(zigzag.wrong_elements, 4);
  EXPECT_THAT(judged_as(OutputLayout().with_sequence_axis(0)).findings, testing::IsEmpty());
  EXPECT_THAT(judged_as(OutputLayout().with_token_axis(0)).findings, testing::IsEmpty());
}

TEST(Judge, AssumesVariancesFromTheOptionsWhereNoneAreGiven) {
  RandomOutput output(/*ranks=*/1, {DType::float32, {64, 16}});
  output.expected[0].variances.clear();
  output.claim(/*rank=*/0, [](double value, std::int64_t) { return value + 1e-3; });
  const auto verdict_with = [&](const JudgeOptions& options) {
    return judge(output.claimed, output.expected, /*layout=*/{}, options).verdict;
  };
  EXPECT_EQ(verdict_with({}), Verdict::wrong);
  EXPECT_EQ(verdict_with(JudgeOptions().with_intermediate_type(DType::bfloat16)),
            Verdict::within_rounding);
  EXPECT_EQ(verdict_with(JudgeOptions().with_least_magnitude(1000)), Verdict::within_rounding);
}

TEST(Judge, ComparesExactOutputsByValueOrWithTrustedBits) {
  const std::vector<Array> claimed = {test::floats({3}, {-0.0F, NAN, 0.1F})};
  std::vector<Expected> expected = {
      {.type = claimed[0].type(), .values = {0, NAN, 0.1F}, .may_round = false}};
  EXPECT_EQ(judge(claimed, expected).verdict, Verdict::identical);

  // -0 equals the expected 0 in value, but differs from the trusted 0 in its bits.
  const auto trusting = JudgeOptions().with_trusted_results({test::floats({3}, {0, NAN, 0.1F})});
  EXPECT_EQ(judge(claimed, expected, /*layout=*/{}, trusting).wrong_elements, 1);

  expected[0].values[2] = std::nextafter(0.1F, 1.0F);
  const Mismatch first = judge(claimed, expected).first.value_or(Mismatch{});
  EXPECT_EQ(std::tie(first.value, first.expected), std::tuple("0.1", "0.10000001"));
  EXPECT_EQ(first.ulps, 1);
}

TEST(Judge, AllowsIntegersNoRounding) {
  const std::vector<Array> claimed = {test::integers({2}, {1'000'000, 3})};
  const auto judged_against = [&](double first) {
    return judge(claimed, std::vector<Expected>{{.type = claimed[0].type(), .values = {first, 3}}});
  };
  EXPECT_EQ(judged_against(1'000'000).verdict, Verdict::identical);
  EXPECT_EQ(judged_against(1'000'002).first.value_or(Mismatch{}).ulps, 2);
}

TEST(Judge, AcceptsNonFiniteValuesOnlyWhereTheyCanOccur) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto is_accepted = [](float claimed, double expected) {
    return judge(std::vector{test::floats({}, {claimed}, DType::float16)},
                 std::vector<Expected>{{.type = {DType::float16, {}}, .values = {expected}}})
               .verdict != Verdict::wrong;
  };
  EXPECT_TRUE(is_accepted(NAN, NAN));
  EXPECT_TRUE(is_accepted(kInfinity, kInfinity));
  // The largest float16 is 65504, so rounding errors can make 65500 overflow, but not 60000.
  EXPECT_TRUE(is_accepted(kInfinity, 65500));
  EXPECT_FALSE(is_accepted(-kInfinity, kInfinity));
  EXPECT_FALSE(is_accepted(kInfinity, 60000));
  EXPECT_FALSE(is_accepted(NAN, 1));
  EXPECT_FALSE(is_accepted(1, NAN));
}

TEST(Judge, TreatsAWrongJaggedLengthAsAWrongResult) {
  const std::vector<Array> claimed = {test::floats({2}, {1, 2})};
  const std::vector<Expected> expected = {{.type = {DType::float32, {3}}, .values = {1, 2, 3}}};
  EXPECT_THAT(judge(claimed, expected, OutputLayout().with_jagged_length()).findings,
              ElementsAre(Field(&Finding::kind, Finding::Kind::missing)));
  EXPECT_THAT([&] { judge(claimed, expected); },
              throws_saying<InputError>("rank 0", "float32[2]", "float32[3]"));
}

TEST(Judge, RefusesArgumentsThatDisagree) {
  RandomOutput output(/*ranks=*/3, {DType::float32, {2, 2}});
  const auto judging = [&](const OutputLayout& layout = {}, const JudgeOptions& options = {}) {
    return [&output, layout, options] { judge(output.claimed, output.expected, layout, options); };
  };
  EXPECT_THAT(judging(OutputLayout().with_data_parallel_size(2)),
              throws_saying<InputError>("size is 2", "3 ranks"));
  EXPECT_THAT(judging(OutputLayout().with_token_axis(2)), throws_saying<InputError>("axis is 2"));
  EXPECT_THAT(judging({}, JudgeOptions().with_trusted_results({Array()})),
              throws_saying<InputError>("trusted results for 1 rank"));
  EXPECT_THAT(judging({}, JudgeOptions().with_trusted_results(std::vector<Array>(3))),
              throws_saying<InputError>("trusted result is float32[0]"));
  // The faults accumulate. Each new one is checked before the earlier ones, and so is reported.
  output.expected[2].variances[1] = -1;
  EXPECT_THAT(judging(), throws_saying<InputError>("rank 2", "variances[1] is -1"));
  output.expected[1].values.pop_back();
  EXPECT_THAT(judging(), throws_saying<InputError>("rank 1", "values has size 3"));
  output.claimed[0] = test::integers({2, 2}, {1, 2, 3, 4});
  EXPECT_THAT(judging(), throws_saying<InputError>("rank 0", "same dtype"));
  output.expected.pop_back();
  EXPECT_THAT(judging(), throws_saying<InputError>("expected values for 2 ranks"));
  EXPECT_THAT([] { judge({}, {}); }, throws_saying<InputError>("no claimed values"));
}

}  // namespace
}  // namespace twinrank::validate
