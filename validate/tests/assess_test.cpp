// Tests of `assess`, which validates a fixture: the inputs and outputs of one run. Each test starts
// from twinrank's own outputs and edits them to imitate other code. The ReportedBug tests reproduce
// bugs that were reported in public distributed training code.

#include "twinrank/validate/assess.h"

#include <cmath>
#include <limits>

#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Kind = Finding::Kind;
using Values = std::vector<float>;

Values values_of(const Array& array) {
  const std::vector<double> numbers = array.numbers();
  return {numbers.begin(), numbers.end()};
}

/// Changes an array's values, which are rounded to its type again.
void edit(Array& array, const std::function<void(Values&)>& change) {
  Values values = values_of(array);
  change(values);
  array = Array::from_floats(array.type(), values);
}

/// A fixture with twinrank's outputs. Its `arithmetic` is left empty, as in a fixture from other
/// code, so `assess` allows rounding.
data::Fixture computed_fixture(const std::string& algorithm, const Problem& problem) {
  return {.algorithm = algorithm,
          .problem = problem,
          .outputs = simulate::Backend().run(find_algorithm(algorithm), problem).outputs};
}

/// A fixture with random inputs of the sizes in `settings`, and twinrank's outputs.
data::Fixture computed_fixture(const std::string& algorithm, int world_size,
                               const Parameters& settings) {
  const Workload workload = make_workload(find_algorithm(algorithm), world_size, settings);
  return computed_fixture(algorithm, generate(workload, /*seed=*/0, simulate::Backend()));
}

data::Fixture fixture_with_random_x(const std::string& algorithm, int world_size,
                                    const TensorType& x, const Parameters& parameters = {}) {
  Problem problem{parameters};
  for (int rank = 0; rank < world_size; ++rank) {
    problem.inputs.push_back({{"x", test::random_array(std::to_string(rank), x)}});
  }
  return computed_fixture(algorithm, problem);
}

/// The assessment of the output called `name`.
OutputAssessment judged(const data::Fixture& fixture, const std::string& name,
                        const AssessOptions& options = {}) {
  const Assessment assessment = assess(fixture, simulate::Backend(), options);
  return assessment.outputs.at(
      std::ranges::find(assessment.outputs, name, &OutputAssessment::name) -
      assessment.outputs.begin());
}

/// Expects a wrong verdict with exactly one finding, of this kind, and returns that finding.
Finding only_finding(const OutputAssessment& output, Kind kind) {
  EXPECT_EQ(output.verdict, Verdict::wrong);
  EXPECT_THAT(output.findings, ElementsAre(testing::Field(&Finding::kind, kind)));
  return output.findings.at(0);
}

TEST(ReportedBug, GradientsSummedAndNotAveraged) {
  data::Fixture fixture =
      computed_fixture("ring-attention-backward", /*world_size=*/6,
                       {{"dp", 2}, {"seq", 24}, {"head_dim", 8}, {"dtype", "bfloat16"}});
  EXPECT_EQ(judged(fixture, "dk").verdict, Verdict::identical);
  for (Arrays& outputs : fixture.outputs) {
    edit(outputs.at("dk"), [](Values& values) {
      for (float& value : values) value *= 2;
    });
  }
  const Finding finding = only_finding(judged(fixture, "dk"), Kind::scaled);
  EXPECT_EQ(finding.factor, 2);
  EXPECT_THAT(finding.groups, ElementsAre("dp"));
  EXPECT_EQ(judged(fixture, "dq").verdict, Verdict::identical);
}

TEST(ReportedBug, AllToAllWithBatchTwoAndAWrongReshape) {
  data::Fixture fixture =
      fixture_with_random_x("all-to-all", /*world_size=*/2, {DType::float32, {2, 3, 2, 4}});
  EXPECT_EQ(judged(fixture, "y").verdict, Verdict::identical);
  // The bug reads a buffer that arrived as [sender, batch, ...] as if it were [batch, sender, ...].
  for (Arrays& outputs : fixture.outputs) {
    edit(outputs.at("y"), [](Values& y) { std::swap_ranges(&y[12], &y[24], &y[24]); });
  }
  const Finding finding = only_finding(judged(fixture, "y"), Kind::misplaced);
  EXPECT_EQ(finding.location, (Location{0, {0, 3, 0, 0}}));
  EXPECT_EQ(finding.belongs_at, (Location{0, {1, 0, 0, 0}}));
}

TEST(ReportedBug, APaddedSequenceLosesItsLastToken) {
  data::Fixture fixture = fixture_with_random_x(
      "split-sequence", /*world_size=*/2, {DType::bfloat16, {1, 7, 4}}, {{"dim", 1}, {"pad", 3}});
  EXPECT_EQ(judged(fixture, "y").verdict, Verdict::identical);
  // Rank 1 holds tokens 5 and 6 and then the padding. This zeroes token 6, the last real one.
  edit(fixture.outputs[1].at("y"), [](Values& y) { std::fill_n(&y[4], 4, 0); });
  const OutputAssessment y = judged(fixture, "y");
  EXPECT_THAT(y.wrong_ranks, ElementsAre(1));
  EXPECT_EQ(y.wrong_elements, 4);
  EXPECT_EQ(only_finding(y, Kind::missing).location, (Location{1, {0, 1, 0}}));
}

/// Recomputes `out` by merging one block at a time, as a ring does. The running result is rounded
/// to the type `running` after each block.
void merge_blocks_in(DType running, data::Fixture& fixture) {
  const std::vector<Arrays>& inputs = fixture.problem.inputs;
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    const TensorType type = inputs[rank].at("q").type();
    Array out = test::floats(type.shape, Values(type.shape.elements()), running);
    std::vector<double> total(type.shape[1]);
    for (Arrays block : inputs) {
      block.at("q") = inputs[rank].at("q");
      const Arrays part =
          computed_fixture("ring-attention-forward", Problem{.inputs = {block}}).outputs[0];
      // With one head, element i belongs to token i / head_dim. `out` is a running mean of the
      // blocks' outputs, each weighted by exp(lse), and `total` is each token's sum of weights.
      edit(out, [&](Values& values) {
        for (std::int64_t i = 0; i < std::ssize(values); ++i) {
          const std::int64_t token = i / type.shape[3];
          const double weight = std::exp(part.at("softmax_lse").number_at(token));
          if (i % type.shape[3] == 0) total[token] += weight;
          values[i] +=
              static_cast<float>(weight / total[token] * (part.at("out").number_at(i) - values[i]));
        }
      });
    }
    fixture.outputs[rank].at("out") = Array::from_floats(type, values_of(out));
  }
}

TEST(ReportedBug, ARingMergesItsBlocksInBfloat16) {
  double error_of_smaller_ring = 0;
  for (const int ranks : {12, 24}) {
    data::Fixture fixture = computed_fixture(
        "ring-attention-forward", ranks,
        {{"seq", 192}, {"heads", 1}, {"kv_heads", 1}, {"head_dim", 16}, {"dtype", "bfloat16"}});
    merge_blocks_in(DType::float32, fixture);
    EXPECT_EQ(judged(fixture, "out").verdict, Verdict::within_rounding);
    merge_blocks_in(DType::bfloat16, fixture);
    const OutputAssessment out = judged(fixture, "out");
    EXPECT_EQ(out.findings.at(0).kind, Kind::low_precision);
    EXPECT_THAT(out.findings.at(0).rounding, ElementsAre("merges"));
    EXPECT_THAT(out.findings.at(0).text, HasSubstr("`--rounding default,merges`"));
    EXPECT_THAT(out.wrong_ranks, testing::SizeIs(ranks));
    EXPECT_GT(out.relative_error, error_of_smaller_ring);
    error_of_smaller_ring = out.relative_error;
    EXPECT_EQ(judged(fixture, "out", {.rounding = Rounding::parse("default, merges")}).verdict,
              Verdict::within_rounding);
  }
}

TEST(ReportedBug, AConvolutionLosesTheHaloOfASequenceWithOneTokenOnARank) {
  const auto convolved = [](const std::vector<std::int64_t>& starts) {
    Problem problem;
    for (const char* rank : {"0", "1"}) {
      problem.inputs.push_back({{"x", test::random_array(rank, {DType::float32, {1, 512, 4}})},
                                {"weight", test::random_array("w", {DType::float32, {4, 4}})},
                                {"cu_seqlens", test::integers({std::ssize(starts)}, starts)}});
    }
    return computed_fixture("causal-conv1d", problem);
  };
  // Each rank has 512 tokens, so the first sequence ends with one token on rank 1.
  data::Fixture fixture = convolved({0, 513, 1024});
  // `assess` trusts twinrank's own values, so the judge compares them with float64 directly.
  const Subject subject = catalogue_subject("causal-conv1d");
  const Answer answer =
      subject.reference({resolve(subject.algorithm.parameters, {}), fixture.problem.inputs});
  EXPECT_EQ(judge(std::vector{fixture.outputs[0].at("y"), fixture.outputs[1].at("y")},
                  std::vector{answer[0].at("y"), answer[1].at("y")})
                .verdict,
            Verdict::within_rounding);

  // Losing the halo has the same effect as starting a new sequence at the shard boundary.
  fixture.outputs = convolved({0, 512, 513, 1024}).outputs;
  const OutputAssessment y = judged(fixture, "y");
  EXPECT_THAT(y.wrong_ranks, ElementsAre(1));
  EXPECT_THAT(only_finding(y, Kind::shard_boundaries).text, HasSubstr("the first token of"));
}

TEST(Assess, GivesTheFirstAndTheWorstElement) {
  data::Fixture fixture = computed_fixture(
      "all-reduce",
      Problem{.inputs = {{{"x", test::floats({2, 2}, {1, 2, 3, 4}, DType::bfloat16)}}}});
  fixture.outputs[0].at("y") = test::floats({2, 2}, {1, 2.5, 3, 6}, DType::bfloat16);
  const OutputAssessment y = judged(fixture, "y");
  const Mismatch first = y.first.value_or(Mismatch{});
  const Mismatch worst = y.worst.value_or(Mismatch{});
  EXPECT_EQ(first.location, (Location{0, {0, 1}}));
  EXPECT_EQ(first.ulps, 32);  // bfloat16 has 128 ulps between 2 and 4.
  EXPECT_EQ(std::tie(worst.value, worst.expected), std::tuple("6", "4"));
  EXPECT_EQ(y.map.cells.at(0).at(3).wrong_elements, 1);
  EXPECT_EQ(y.map.cells.at(0).at(2).wrong_elements, 0);
}

TEST(Assess, NamesRepeatedRowsAndNonFiniteValues) {
  data::Fixture fixture =
      fixture_with_random_x("all-reduce", /*world_size=*/3, {DType::float16, {5, 16}});
  const Array correct = fixture.outputs[2].at("y");
  // Row 1 is copied over row 3.
  edit(fixture.outputs[2].at("y"), [](Values& y) { std::copy_n(&y[16], 16, &y[48]); });
  EXPECT_EQ(only_finding(judged(fixture, "y"), Kind::repeated).belongs_at, (Location{2, {1, 0}}));
  for (const float non_finite : {NAN, std::numeric_limits<float>::infinity()}) {
    fixture.outputs[2].at("y") = correct;
    edit(fixture.outputs[2].at("y"), [&](Values& y) { y[17] = non_finite; });
    EXPECT_EQ(only_finding(judged(fixture, "y"), Kind::non_finite).location, (Location{2, {1, 1}}));
  }
}

TEST(Assess, AllowsRoundingOnlyWhereOtherCodeComputed) {
  const auto nudged = [](data::Fixture fixture) {
    edit(fixture.outputs[1].at("y"), [](Values& y) { y[3] = std::nextafter(y[3], 0.0F); });
    return fixture;
  };
  const TensorType x{DType::float32, {8}};
  EXPECT_EQ(judged(nudged(fixture_with_random_x("all-gather", /*world_size=*/2, x)), "y").verdict,
            Verdict::wrong);

  data::Fixture sum = nudged(fixture_with_random_x("all-reduce", /*world_size=*/2, x));
  EXPECT_EQ(judged(sum, "y").verdict, Verdict::within_rounding);
  EXPECT_EQ(judged(sum, "y", {.bitwise = true}).verdict, Verdict::wrong);
  // A fixture that names an arithmetic came from twinrank, so by default it is compared bitwise.
  sum.arithmetic = "portable";
  EXPECT_EQ(judged(sum, "y").verdict, Verdict::wrong);
  EXPECT_EQ(judged(sum, "y", {.rounding = Rounding()}).verdict, Verdict::within_rounding);
}

TEST(Assess, TrustsNoStoredExactResult) {
  data::Fixture fixture =
      fixture_with_random_x("all-reduce", /*world_size=*/2, {DType::float32, {8}});
  edit(fixture.outputs[0].at("y"), [](Values& y) { y[0] += 1; });
  // The fixture's stored float64 results now agree with the wrong output, which must not excuse it.
  fixture.exact = fixture.outputs;
  EXPECT_EQ(judged(fixture, "y").verdict, Verdict::wrong);
}

TEST(Assess, AllowsRoundingAtEveryHopUnlessToldOtherwise) {
  data::Fixture fixture =
      fixture_with_random_x("all-reduce", /*world_size=*/64, {DType::bfloat16, {256}});
  // This imitates a ring, which rounds the partial sum to bfloat16 at every hop.
  Array sum = test::floats({256}, Values(256), DType::bfloat16);
  for (const Arrays& rank : fixture.problem.inputs) {
    edit(sum, [&](Values& y) {
      std::ranges::transform(y, values_of(rank.at("x")), y.begin(), std::plus());
    });
  }
  for (Arrays& outputs : fixture.outputs) outputs.at("y") = sum;
  EXPECT_EQ(judged(fixture, "y").verdict, Verdict::within_rounding);
  const OutputAssessment strict = judged(fixture, "y", {.rounding = Rounding::parse("none")});
  EXPECT_THAT(only_finding(strict, Kind::low_precision).rounding, testing::Contains("hops"));
}

TEST(Assess, AllowsNoHopErrorInASumOfSmallWholeNumbers) {
  const auto full_of = [](float value) {
    return test::floats({8}, Values(8, value), DType::bfloat16);
  };
  data::Fixture fixture =
      computed_fixture("all-reduce", {.inputs = std::vector<Arrays>(64, {{"x", full_of(1)}})});
  // Every partial sum of 64 ones is exact in bfloat16, so rounding cannot explain 63.
  for (Arrays& outputs : fixture.outputs) outputs.at("y") = full_of(63);
  EXPECT_EQ(judged(fixture, "y").verdict, Verdict::wrong);
}

TEST(Assess, FindsARepeatedChunkOfAFlatBuffer) {
  data::Fixture fixture =
      fixture_with_random_x("all-reduce", /*world_size=*/3, {DType::bfloat16, {300}});
  edit(fixture.outputs[1].at("y"), [](Values& y) { std::copy_n(&y[100], 100, &y[200]); });
  EXPECT_EQ(only_finding(judged(fixture, "y"), Kind::repeated).belongs_at, (Location{1, {100}}));
}

TEST(Assess, JudgesTheNumbersBeforeAMaskedNan) {
  Problem problem = computed_fixture("ring-attention-forward", /*world_size=*/1,
                                     {{"seq", 8},
                                      {"heads", 2},
                                      {"kv_heads", 2},
                                      {"head_dim", 4},
                                      {"causal", 1},
                                      {"dtype", "bfloat16"}})
                        .problem;
  // The last token's V is NaN in head 1. The causal mask hides it from token 0, but a kernel that
  // masks by multiplying with 0 may still give NaN there, in that head only.
  edit(problem.inputs[0].at("v"), [](Values& v) { std::fill(v.end() - 4, v.end(), NAN); });
  const auto with_token_0_scaled = [&](int head, float factor) {
    data::Fixture fixture = computed_fixture("ring-attention-forward", problem);
    edit(fixture.outputs[0].at("out"), [&](Values& out) {
      for (int d = 0; d < 4; ++d) out[(4 * head) + d] *= factor;
    });
    return judged(fixture, "out");
  };
  EXPECT_EQ(with_token_0_scaled(/*head=*/1, 1.1F).verdict, Verdict::wrong);
  EXPECT_EQ(with_token_0_scaled(/*head=*/0, NAN).verdict, Verdict::wrong);
  EXPECT_EQ(with_token_0_scaled(/*head=*/1, NAN).verdict, Verdict::within_rounding);
  EXPECT_EQ(with_token_0_scaled(/*head=*/1, NAN).excused_nans, 4);
}

TEST(Assess, FindsAJaggedOutputOfTheWrongLength) {
  data::Fixture fixture = computed_fixture("jagged-all-to-all", /*world_size=*/2, {});
  Array& values = fixture.outputs[1].at("values");
  std::vector<std::int64_t> ids = values.integers();
  ids.erase(ids.begin() + 5);
  values = test::integers({std::ssize(ids)}, ids, values.dtype());
  EXPECT_EQ(only_finding(judged(fixture, "values"), Kind::missing).location, (Location{1, {5}}));
}

TEST(Assess, AcceptsEitherExpertInANearTie) {
  // There is one token, and expert 1's logit exceeds expert 0's by `lead`.
  const auto routed = [](float lead) {
    Arrays inputs{{"hidden_states", test::floats({1, 8}, Values(8, 1), DType::bfloat16)},
                  {"gate_weight", test::floats({2, 8}, Values(16, 0.25F), DType::bfloat16)},
                  {"gate_bias", test::floats({2}, {0, lead}, DType::bfloat16)}};
    for (const char* name : {"gate_proj_weight", "up_proj_weight", "down_proj_weight"}) {
      inputs.emplace(name, test::random_array(name, {DType::bfloat16, {2, 8, 8}}));
    }
    return computed_fixture("moe", Problem{{{"num_experts", 2}, {"top_k", 1}}, {inputs}});
  };
  // The outputs come from the other expert. A lead of 0.001 on logits of 2 is below one bfloat16
  // ulp.
  data::Fixture close = routed(0.001F);
  close.outputs = routed(-0.001F).outputs;
  const Assessment assessment = assess(close, simulate::Backend());
  EXPECT_EQ(assessment.verdict, Verdict::within_rounding);
  ASSERT_THAT(assessment.near_ties, testing::SizeIs(1));
  EXPECT_THAT(assessment.near_ties[0].experts, ElementsAre(1, 0));
  EXPECT_TRUE(assessment.near_ties[0].went_another_way);

  // A near tie does not excuse an output that neither expert gives, and a clear lead excuses
  // nothing.
  edit(close.outputs[0].at("out"), [](Values& out) { std::ranges::reverse(out); });
  EXPECT_EQ(judged(close, "out").verdict, Verdict::wrong);
  data::Fixture clear = routed(0.5F);
  clear.outputs = routed(-0.5F).outputs;
  EXPECT_EQ(judged(clear, "out").verdict, Verdict::wrong);
  EXPECT_THAT(assess(clear, simulate::Backend()).near_ties, IsEmpty());
}

TEST(Rounding, IsParsedByName) {
  EXPECT_EQ(Rounding::parse("default"), Rounding::production());
  EXPECT_THAT(Rounding::parse("tf32, hops").names(), ElementsAre("hops", "tf32"));
  EXPECT_THAT([] { Rounding::parse("hop"); }, test::throws_saying<InputError>("'hop'", "'hops'?"));
}

}  // namespace
}  // namespace twinrank::validate
