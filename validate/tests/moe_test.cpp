// Tests of validating an MoE: its near ties, and the hints after a wrong verdict. The outputs come
// from twinrank, run on a slightly different problem from the declared one.

#include <numeric>

#include "catalogue/record.h"
#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/validate/assess.h"

namespace twinrank::validate {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::UnorderedElementsAre;

/// Validates the outputs that `actual` gives as if they were those of `declared`.
Assessment assess_moe(const Problem& declared, const Problem& actual,
                      const AssessOptions& options = {}) {
  const simulate::Backend backend;
  data::Fixture fixture{.algorithm = "moe",
                        .problem = declared,
                        .outputs = backend.run(find_algorithm("moe"), actual).outputs};
  for (Arrays& rank : fixture.outputs) {
    std::erase_if(rank,
                  [](const auto& output) { return output.first.starts_with("grad_shared_"); });
  }
  return assess(fixture, backend, options);
}

Problem changed_moe(Problem problem, const Parameters& settings,
                    std::string_view omitted_prefix = "-") {
  for (const auto& [name, value] : settings.values()) problem.parameters.set(name, value);
  for (Arrays& rank : problem.inputs) {
    std::erase_if(rank, [&](const auto& input) { return input.first.starts_with(omitted_prefix); });
  }
  return problem;
}

/// One token, whose sigmoid scores are all 0.5, so that `selection_bias` alone ranks the experts.
Problem one_token_moe(const std::vector<float>& selection_bias, const Parameters& settings) {
  const std::int64_t experts = std::ssize(selection_bias);
  const TensorType row{DType::bfloat16, {1, 16}};
  Arrays inputs{
      {"hidden_states", test::random_array("x", row)},
      {"grad_out", test::random_array("grad_out", row)},
      {"gate_weight", test::floats({experts, 16}, std::vector<float>(experts * 16), row.dtype)},
      {"e_score_correction_bias", test::floats({experts}, selection_bias)}};
  for (const char* name : {"gate_proj_weight", "up_proj_weight", "down_proj_weight"}) {
    inputs.emplace(name, test::random_array(name, {row.dtype, {experts, 16, 16}}));
  }
  return changed_moe(
      {{{"num_experts", experts}, {"top_k", 2}, {"scoring_func", "sigmoid"}, {"norm_topk_prob", 1}},
       {inputs}},
      settings);
}

TEST(MoeNearTies, AllowEitherExpertWhoseBiasedScoresNearlyTie) {
  const auto with_lead = [](float lead) { return one_token_moe({0.3F, 0.1F, 0.1F + lead, 0}, {}); };
  const Assessment close = assess_moe(with_lead(0.001F), with_lead(-0.001F));
  EXPECT_EQ(close.verdict, Verdict::within_rounding);
  ASSERT_EQ(close.near_ties.size(), 1);
  EXPECT_THAT(close.near_ties[0].experts, ElementsAre(2, 1));
  EXPECT_TRUE(close.near_ties[0].went_another_way);

  EXPECT_EQ(assess_moe(with_lead(0.05F), with_lead(-0.05F)).verdict, Verdict::wrong);
  // A router in float32 can tell the two experts apart.
  EXPECT_EQ(
      assess_moe(with_lead(0.001F), with_lead(-0.001F), {.rounding = Rounding::parse("layers")})
          .verdict,
      Verdict::wrong);
}

TEST(MoeNearTies, AllowEitherGroupButNotAMixtureOfBoth) {
  // The groups' best two experts have biases that add up to 0.4, and to 0.4 + lead.
  const auto with_lead = [](float lead) {
    return one_token_moe({0.4F, 0, -0.3F, 0.25F, 0.15F + lead, -0.3F},
                         {{"n_group", 2}, {"topk_group", 1}});
  };
  const Assessment close = assess_moe(with_lead(0.001F), with_lead(-0.001F));
  EXPECT_EQ(close.verdict, Verdict::within_rounding);
  ASSERT_EQ(close.near_ties.size(), 1);
  EXPECT_THAT(close.near_ties[0].experts, UnorderedElementsAre(0, 1, 3, 4));

  EXPECT_EQ(assess_moe(with_lead(0.1F), with_lead(-0.1F)).verdict, Verdict::wrong);
  // Without the limit, experts 0 and 3 win. Each is in the near tie, but no rounding gives both.
  EXPECT_EQ(assess_moe(with_lead(0.001F), changed_moe(with_lead(0.001F), {{"n_group", 1}})).verdict,
            Verdict::wrong);
}

/// A layer with all the features of DeepSeek-V3's.
Problem moe_with_every_feature(const char* dtype) {
  const Parameters settings = {{"tokens", 12},        {"hidden", 32},
                               {"intermediate", 8},   {"dtype", dtype},
                               {"backward", 1},       {"num_experts", 16},
                               {"top_k", 4},          {"scoring_func", "sigmoid"},
                               {"norm_topk_prob", 1}, {"n_group", 4},
                               {"topk_group", 2},     {"routed_scaling_factor", 2.5},
                               {"selection_bias", 1}, {"shared_intermediate", 8}};
  return generate(make_workload(find_algorithm("moe"), /*world_size=*/4, settings), /*seed=*/0,
                  simulate::Backend());
}

class MoeHints : public testing::TestWithParam<const char*> {
 protected:
  /// The hints after the first, which only lists the declared parameters.
  static std::vector<std::string> hints_for(const Problem& declared, const Problem& actual) {
    const Assessment assessment = assess_moe(declared, actual);
    EXPECT_EQ(assessment.verdict, Verdict::wrong);
    if (assessment.hints.empty()) return {};
    return {assessment.hints.begin() + 1, assessment.hints.end()};
  }

  static auto is_confirmed(const std::string& changes) {
    return ElementsAre(StartsWith(changes + ", the stored outputs are within rounding"));
  }

  Problem full = moe_with_every_feature(GetParam());
};

TEST_P(MoeHints, NameASettingInBothDirections) {
  const auto expect_named = [&](const Parameters& off, const char* off_text, const char* on_text) {
    EXPECT_THAT(hints_for(full, changed_moe(full, off)), is_confirmed(off_text));
    EXPECT_THAT(hints_for(changed_moe(full, off), full), is_confirmed(on_text));
  };
  expect_named({{"scoring_func", "softmax"}}, "with scoring_func=softmax",
               "with scoring_func=sigmoid");
  expect_named({{"norm_topk_prob", 0}}, "with norm_topk_prob=0", "with norm_topk_prob=1");
  expect_named({{"routed_scaling_factor", 1.0}}, "with routed_scaling_factor=1",
               "with routed_scaling_factor=2.5");
  expect_named({{"n_group", 1}, {"topk_group", 1}}, "with n_group=1 topk_group=1",
               "with n_group=4 topk_group=2");
}

TEST_P(MoeHints, NameAnInputInBothDirections) {
  const Problem unbiased = changed_moe(full, {}, "e_score_");
  EXPECT_THAT(hints_for(full, unbiased), is_confirmed("without the input e_score_correction_bias"));
  EXPECT_THAT(hints_for(unbiased, full), ElementsAre(HasSubstr("may have a selection bias")));

  const Problem unshared = changed_moe(full, {}, "shared_");
  EXPECT_THAT(hints_for(full, unshared), ElementsAre(StartsWith("without the inputs shared_")));
  EXPECT_THAT(hints_for(unshared, full), ElementsAre(HasSubstr("may have a shared expert")));
}

TEST_P(MoeHints, NameAWholeRouterThatWasNotDeclared) {
  const Problem declared{{{"num_experts", 16}, {"top_k", 4}}, full.inputs};
  EXPECT_THAT(hints_for(declared, full),
              is_confirmed("with n_group=4 norm_topk_prob=1 routed_scaling_factor=2.5 "
                           "scoring_func=sigmoid topk_group=2"));
}

TEST_P(MoeHints, NameFp8ButNotForAnotherErrorOfItsSize) {
  EXPECT_THAT(hints_for(full, changed_moe(full, {{"fp8", 1}})), is_confirmed("with fp8=1"));
  const Problem too_large = changed_moe(full, {{"routed_scaling_factor", 2.625}});
  ASSERT_NE(assess_moe(changed_moe(full, {{"fp8", 1}}), too_large).verdict, Verdict::wrong);
  EXPECT_THAT(hints_for(full, too_large), testing::Each(testing::Not(HasSubstr("fp8"))));
}

TEST_P(MoeHints, StaySilentOnBugsThatNoFeatureExplains) {
  Problem swapped_projections = full;
  for (Arrays& rank : swapped_projections.inputs) {
    std::swap(rank.at("gate_proj_weight"), rank.at("up_proj_weight"));
  }
  EXPECT_THAT(hints_for(full, swapped_projections), testing::IsEmpty());

  const Problem plain = changed_moe(changed_moe(full, {}, "shared_"), {}, "e_score_");
  for (const char* name : {"down_proj_weight", "hidden_states", "grad_out"}) {
    Problem swapped_ranks = plain;
    std::swap(swapped_ranks.inputs[0].at(name), swapped_ranks.inputs[1].at(name));
    EXPECT_THAT(hints_for(plain, swapped_ranks), testing::IsEmpty()) << name;
  }
}

TEST_P(MoeHints, DoNotTakeADroppedExpertForAnotherChoice) {
  // Expert 15 has a weight of nearly 0, so choosing it would look like dropping one of rank 0's.
  Problem declared{{{"num_experts", 16}, {"top_k", 2}}, changed_moe(full, {}, "e_score_").inputs};
  std::vector<float> gate_bias(16);
  gate_bias.back() = -40;
  for (Arrays& rank : declared.inputs) rank.emplace("gate_bias", test::floats({16}, gate_bias));
  Problem dropping = declared;
  Array& down = dropping.inputs[0].at("down_proj_weight");
  down = Array::from_floats(down.type(), std::vector<float>(down.shape().elements()));
  EXPECT_THAT(hints_for(declared, dropping), testing::IsEmpty());
}

TEST_P(MoeHints, DoNotTakeWrongWeightsForASharedExpert) {
  // Scaling half of the experts up and half down leaves the sum right on average.
  const Problem declared = changed_moe(full, {}, "shared_");
  Problem reweighted = declared;
  for (int rank = 0; rank < reweighted.world_size(); ++rank) {
    Array& down = reweighted.inputs[rank].at("down_proj_weight");
    std::vector<float> values;
    for (const double value : down.numbers()) {
      values.push_back(static_cast<float>(value) *
                       (std::ssize(values) < down.shape().elements() / 2 ? 1.25F : 0.75F));
    }
    down = Array::from_floats(down.type(), values);
  }
  EXPECT_THAT(hints_for(changed_moe(declared, {}, "grad_"), changed_moe(reweighted, {}, "grad_")),
              testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(EachType, MoeHints, testing::Values("float32", "bfloat16"));

TEST(MoeDispatchers, AcceptEachOthersRoundings) {
  const Problem alltoall = moe_with_every_feature("bfloat16");
  const Problem deepep = changed_moe(alltoall, {{"dispatcher", "deepep"}, {"ranks_per_node", 2}});
  EXPECT_EQ(assess_moe(alltoall, deepep).verdict, Verdict::within_rounding);
  EXPECT_EQ(assess_moe(deepep, alltoall).verdict, Verdict::within_rounding);
}

TEST(MoeDispatchers, DeepepMayRoundItsMessagesWhenNoRoundingIsDeclared) {
  const Problem alltoall = moe_with_every_feature("bfloat16");
  const auto variance_of_out = [&](const Parameters& settings) {
    const Problem problem = changed_moe(alltoall, settings);
    const Parameters parameters = resolve(find_algorithm("moe").parameters, problem.parameters);
    const Answer answer =
        find_record("moe").reference({parameters, problem.inputs, Rounding::parse("none")});
    const std::vector<double>& variances = answer[0].at("out").variances;
    return std::reduce(variances.begin(), variances.end());
  };
  // Each stage of sums adds one bfloat16 rounding, of partial sums whose squares add up to about
  // the same. All else is float32.
  const double one_stage = variance_of_out({{"dispatcher", "deepep"}, {"ranks_per_node", 4}});
  const double two_stages = variance_of_out({{"dispatcher", "deepep"}, {"ranks_per_node", 2}});
  EXPECT_LT(variance_of_out({}), one_stage / 1000);
  EXPECT_NEAR(two_stages / one_stage, 2, 0.3);
}

}  // namespace
}  // namespace twinrank::validate
