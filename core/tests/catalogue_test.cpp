// The input checks of the catalogue (the built-in algorithms), and the token counts of the MoE's
// synthetic workload. A workload gives a problem by its shapes, without values.

#include "twinrank/core/catalogue.h"

#include <numeric>

#include "support/arrays.h"
#include "twinrank/core/internal/deepep_nodes.h"

namespace twinrank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

/// Returns a callable that checks a default workload on 4 ranks, in which rank 2's input `name` has
/// the given type, or is missing if `type` is nullopt.
auto checking_with(const char* algorithm_name, const std::string& name,
                   const std::optional<TensorType>& type) {
  return [=] {
    const Algorithm& algorithm = find_algorithm(algorithm_name);
    Workload workload = make_workload(algorithm, 4, {});
    workload.input_types = [&, usual = workload.input_types](int rank) {
      TensorTypes types = usual(rank);
      if (rank == 2) types.erase(name);
      if (rank == 2 && type) types.emplace(name, *type);
      return types;
    };
    check_workload(algorithm, workload);
  };
}

/// Returns a callable that builds a workload from `settings`.
auto making_workload(const char* algorithm, int world_size, const Parameters& settings) {
  return [=] { make_workload(find_algorithm(algorithm), world_size, settings); };
}

TEST(Catalogue, SuggestsTheNearestName) {
  EXPECT_THAT([] { find_algorithm("ring-attention-backwards"); },
              throws_saying<InputError>("did you mean 'ring-attention-backward'?"));
}

TEST(RingInputs, AreRefusedWithRankNameValueAndRemedy) {
  const auto with = std::bind_front(checking_with, "ring-attention-backward");
  EXPECT_THAT(with("k", std::nullopt),
              throws_saying<InputError>("rank 2: input 'k' is missing", "/ranks/2/inputs/k"));
  EXPECT_THAT(with("k", TensorType{DType::float32, {1, 63, 4, 32}}),
              throws_saying<InputError>("rank 2: input 'k' is float32[1, 63, 4, 32]",
                                        "seq is 64 in rank 0's 'q'"));
  EXPECT_THAT(with("v", TensorType{DType::float32, {64, 4, 32}}),
              throws_saying<InputError>("'v'", "[batch, seq, kv_heads, value_dim]"));
  EXPECT_THAT(with("q", TensorType{DType::float16, {1, 64, 4, 32}}),
              throws_saying<InputError>("'q' is float16", "must be float32, as in rank 0's 'q'"));
  EXPECT_THAT(with("softmax_lse", TensorType{DType::float32, {1, 64, 4}}),
              throws_saying<InputError>("'softmax_lse'", "[batch, heads, seq]"));
  EXPECT_THAT(with("softmax_lse", TensorType{DType::bfloat16, {1, 4, 64}}),
              throws_saying<InputError>("must be float32"));
  EXPECT_THAT(with("d_out", TensorType{}),
              throws_saying<InputError>("unknown input 'd_out'", "did you mean 'dout'?"));
}

TEST(RingSizes, MustFitTheRing) {
  const char* ring = "ring-attention-forward";
  EXPECT_THAT(making_workload(ring, 4, {{"seq", 9}}),
              throws_saying<InputError>("seq is 9", "pad to 12"));
  EXPECT_THAT(making_workload("ulysses-attention", 4, {{"heads", 6}}),
              throws_saying<InputError>("6 heads", "among 4 ranks"));
  EXPECT_THAT(making_workload(ring, 4, {{"heads", 4}, {"kv_heads", 3}}),
              throws_saying<InputError>("3 kv_heads must divide the 4 heads"));
  EXPECT_THAT(making_workload(ring, 4, {{"dp", 3}}),
              throws_saying<InputError>("'dp' is 3", "divisor of 4"));
  EXPECT_THAT(making_workload(ring, 0, {}), throws_saying<InputError>("0 ranks"));
}

TEST(MoeInputs, AreRefusedWithRankNameValueAndRemedy) {
  const auto with = std::bind_front(checking_with, "moe");
  EXPECT_THAT(with("gate_weight", TensorType{DType::float32, {6, 64}}),
              throws_saying<InputError>("rank 2", "experts is 8 in parameter 'num_experts'"));
  EXPECT_THAT(with("up_proj_weight", TensorType{DType::float32, {3, 128, 64}}),
              throws_saying<InputError>("local_experts is 2 with 8 experts on 4 ranks"));
  EXPECT_THAT(with("down_proj_bias", TensorType{DType::float32, {64}}),
              throws_saying<InputError>("[local_experts, hidden]"));
  EXPECT_THAT(with("hidden_states", TensorType{DType::float32, {}}),
              throws_saying<InputError>("'hidden_states' is float32[]"));
  EXPECT_THAT(with("hidden_states", TensorType{DType::int64, {64, 64}}),
              throws_saying<InputError>("int64", "convert"));
  EXPECT_THAT(with("grad_out", TensorType{DType::float32, {64, 64}}),
              throws_saying<InputError>("'grad_out' is given, but rank 0 lacks it"));
  EXPECT_NO_THROW(with("hidden_states", TensorType{DType::float32, {0, 3, 64}})());
}

TEST(MoeSizes, MustFitTheGroup) {
  EXPECT_THAT(making_workload("moe", 4, {{"num_experts", 6}}),
              throws_saying<InputError>("'num_experts' is 6", "among 4 ranks", "such as 8"));
  EXPECT_THAT(making_workload("moe", 4, {{"top_k", 9}}),
              throws_saying<InputError>("'top_k' is 9", "1 to 8"));
  EXPECT_THAT([] { check_problem(find_algorithm("moe"), {.inputs = {{}}}); },
              throws_saying<InputError>("'num_experts' is missing"));
}

TEST(MoeParameters, MustFitEachOther) {
  // Four ranks have 8 experts, of which a token chooses 2.
  const auto with = std::bind_front(making_workload, "moe", 4);
  EXPECT_THAT(with(Parameters{{"n_group", 3}}),
              throws_saying<InputError>("'n_group' is 3", "divisor of 8"));
  EXPECT_THAT(with(Parameters{{"n_group", 2}, {"topk_group", 3}}),
              throws_saying<InputError>("topk_group is 3", "n_group is 2"));
  EXPECT_THAT(with(Parameters{{"n_group", 4}, {"top_k", 5}, {"topk_group", 2}}),
              throws_saying<InputError>("'top_k' is 5", "only 4 of the 8", "topk_group to 3"));
  EXPECT_THAT(with(Parameters{{"routed_scaling_factor", 1e39}}),
              throws_saying<InputError>("routed_scaling_factor"));
  EXPECT_THAT(with(Parameters{{"dispatcher", "deepep"}, {"ranks_per_node", 3}}),
              throws_saying<InputError>("ranks_per_node is 3", "divisor of 4"));
}

TEST(MoeInputs, HaveAWholeSharedExpertAndOneBiasOnEveryRankOrNone) {
  const auto with = std::bind_front(checking_with, "moe");
  EXPECT_THAT(with("e_score_correction_bias", TensorType{DType::float32, {8}}),
              throws_saying<InputError>("'e_score_correction_bias' is given, but rank 0 lacks it"));
  EXPECT_THAT(with("shared_up_proj_weight", TensorType{DType::float32, {5, 64}}),
              throws_saying<InputError>("'shared_up_proj_weight' is given, but rank 0 lacks it"));
  const auto everywhere = [](const TensorTypes& added) {
    return [=] {
      Workload workload = make_workload(find_algorithm("moe"), 2, {});
      TensorTypes types = workload.input_types(0);
      types.insert(added.begin(), added.end());
      workload.input_types = SameOnEveryRank{types};
      check_workload(find_algorithm("moe"), workload);
    };
  };
  const TensorType wide{DType::float32, {5, 64}};
  EXPECT_THAT(everywhere({{"shared_up_proj_weight", wide}}),
              throws_saying<InputError>("'shared_gate_proj_weight' is missing", "all three"));
  EXPECT_THAT(
      everywhere({{"shared_gate_proj_weight", wide},
                  {"shared_up_proj_weight", wide},
                  {"shared_down_proj_weight", wide}}),
      throws_saying<InputError>("'shared_down_proj_weight'", "[hidden, shared_intermediate]"));
  EXPECT_THAT(everywhere({{"e_score_correction_bias", {DType::float32, {3}}}}),
              throws_saying<InputError>("'e_score_correction_bias'", "experts is 4"));
}

TEST(DeepEpNodes, HaveADefaultForAnyGroupSize) {
  for (const auto& [ranks, node] : {std::pair{1, 1}, {6, 6}, {9, 1}, {12, 4}, {64, 8}}) {
    EXPECT_EQ(internal::deepep_node_size(ranks, /*ranks_per_node=*/0), node) << ranks;
  }
  EXPECT_EQ(internal::deepep_node_size(/*group_size=*/6, /*ranks_per_node=*/8), 6);
}

/// The tokens that each rank sends to each expert in an estimate, as row-major [ranks, experts].
std::vector<std::int64_t> expert_counts(int world_size, const Parameters& settings) {
  return make_workload(find_algorithm("moe"), world_size, settings)
      .host_read("expert_counts", 0)
      .integers();
}

// By default, 2 ranks have 4 experts, and each token chooses 2 of them.
TEST(MoeWorkload, SpreadsUniformChoicesEvenly) {
  EXPECT_THAT(expert_counts(2, {{"tokens", 10}}), Each(5));
  EXPECT_THAT(expert_counts(2, {{"tokens", 1}}), ElementsAre(1, 1, 0, 0, 0, 0, 1, 1));
}

TEST(MoeWorkload, FollowsZipfButNeverRepeatsAnExpert) {
  // Popularity 1 : 1/2 : 1/3 : 1/4 is 12 : 6 : 4 : 3.
  const auto near = [](std::int64_t count) {
    return testing::AllOf(testing::Ge(count - 2), testing::Le(count + 2));
  };
  EXPECT_THAT(expert_counts(1, {{"num_experts", 4}, {"top_k", 1}, {"tokens", 2500}, {"skew", 1.0}}),
              ElementsAre(near(1200), near(600), near(400), near(300)));
  EXPECT_THAT(
      expert_counts(1, {{"num_experts", 4}, {"top_k", 3}, {"tokens", 100}, {"skew", 500.0}}),
      ElementsAre(100, 100, 100, 0));
  for (const double skew : {0.0, 0.3, 1.0, 7.0}) {
    const std::vector<std::int64_t> counts =
        expert_counts(3, {{"num_experts", 9}, {"top_k", 4}, {"tokens", 37}, {"skew", skew}});
    EXPECT_EQ(std::reduce(counts.begin(), counts.end()), 3 * 37 * 4) << skew;
  }
}

TEST(MoeWorkload, HoldsItsCountsOnceForAllCopies) {
  const std::vector<Workload> copies(2, make_workload(find_algorithm("moe"), 2, {}));
  EXPECT_EQ(copies[0].host_read("expert_counts", 0).storage(),
            copies[1].host_read("expert_counts", 1).storage());
}

}  // namespace
}  // namespace twinrank::test
