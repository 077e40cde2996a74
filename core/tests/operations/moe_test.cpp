// The whole MoE layer against its twin, which has no communication. Every back end passes these
// tests, so all give the same bits for every router, dispatcher and arithmetic.

#include <cmath>

#include "operations/harness.h"
#include "support/moe_twin.h"
#include "twinrank/core/algorithms/moe_layer.h"
#include "twinrank/core/catalogue.h"

namespace twinrank::test {
namespace {

/// A small problem with a backward pass, whose sizes `settings` may override.
Problem moe_problem(int ranks, const Parameters& settings) {
  Parameters all{
      {"tokens", 5}, {"hidden", 9}, {"intermediate", 6}, {"dtype", "bfloat16"}, {"backward", 1}};
  for (const auto& [name, value] : settings.values()) all.set(name, value);
  return generate(make_workload(find_algorithm("moe"), ranks, all), /*seed=*/3, *default_backend());
}

Parameters deepseek_with(const Parameters& more) {
  Parameters settings{{"num_experts", 12},
                      {"top_k", 5},
                      {"n_group", 4},
                      {"topk_group", 2},
                      {"selection_bias", 1},
                      {"scoring_func", "sigmoid"},
                      {"norm_topk_prob", 1},
                      {"routed_scaling_factor", 2.5},
                      {"shared_intermediate", 7}};
  for (const auto& [name, value] : more.values()) settings.set(name, value);
  return settings;
}

void expect_twins_bits(const Problem& problem, const Backend& backend = *default_backend()) {
  const std::vector<Arrays> wanted = twin::moe(problem);
  const std::vector<Arrays> outputs = backend.run(find_algorithm("moe"), problem).outputs;
  for (int rank = 0; rank < problem.world_size(); ++rank) {
    EXPECT_TRUE(same_bits(outputs[rank], wanted[rank]))
        << "rank " << rank << " of " << problem.world_size() << ", "
        << to_string(problem.arithmetic);
  }
}

TEST(MoeLayer, EqualsItsTwinWithEachRouter) {
  for (const Parameters& settings :
       {Parameters{{"norm_topk_prob", 1}, {"dtype", "float16"}},
        Parameters{{"scoring_func", "sigmoid"}, {"shared_intermediate", 3}},
        Parameters{{"n_group", 2}, {"routed_scaling_factor", 16.0}}, deepseek_with({})}) {
    expect_twins_bits(moe_problem(/*ranks=*/2, settings));
  }
}

TEST(DeepEp, EqualsItsTwinWithEachNodeSize) {
  for (const auto& [ranks, ranks_per_node] : {std::pair{1, 8}, {2, 1}, {3, 8}, {6, 2}}) {
    expect_twins_bits(moe_problem(
        ranks, deepseek_with({{"dispatcher", "deepep"}, {"ranks_per_node", ranks_per_node}})));
  }
}

TEST(DeepEp, EqualsItsTwinOverEachTransport) {
  const Problem problem = moe_problem(
      /*ranks=*/4,
      {{"dispatcher", "deepep"}, {"ranks_per_node", 2}, {"top_k", 7}, {"dtype", "float32"}});
  for (const auto& [name, backend] : world_variants()) {
    SCOPED_TRACE(name);
    expect_twins_bits(problem, *backend);
  }
}

void remove_tokens(Arrays& inputs) {
  inputs.at("hidden_states") = inputs.at("grad_out") = floats({0, 9}, {}, DType::bfloat16);
}

/// Rank 1 has no tokens, all of rank 2's logits tie, and one of rank 3's tokens has a NaN.
Problem awkward_moe_problem(const char* dispatcher) {
  Problem problem = moe_problem(
      /*ranks=*/4,
      deepseek_with({{"dispatcher", dispatcher}, {"ranks_per_node", 2}, {"selection_bias", 0}}));
  remove_tokens(problem.inputs[1]);
  problem.inputs[2].at("gate_weight") = floats({12, 9}, std::vector<float>(108, 0.5F));
  std::vector<float> tokens(45, 0.25F);
  tokens[20] = std::nanf("");
  problem.inputs[3].at("hidden_states") = floats({5, 9}, tokens, DType::bfloat16);
  return problem;
}

TEST(MoeLayer, EqualsItsTwinWithIdleRanksTiesAndNan) {
  expect_twins_bits(awkward_moe_problem("alltoall"));
  Problem problem = awkward_moe_problem("deepep");
  expect_twins_bits(problem);
  // With only the ties left, every token wants the first node, and the second gets no rows.
  for (const int rank : {0, 3}) remove_tokens(problem.inputs[rank]);
  expect_twins_bits(problem);
}

/// The hidden size has two blocks of 128.
Problem float8_moe_problem(const char* dispatcher) {
  return moe_problem(/*ranks=*/8, deepseek_with({{"fp8", 1},
                                                 {"num_experts", 8},
                                                 {"top_k", 3},
                                                 {"tokens", 2},
                                                 {"hidden", 144},
                                                 {"dispatcher", dispatcher},
                                                 {"ranks_per_node", 4}}));
}

TEST(MoeLayer, EqualsItsTwinInFloat8) {
  expect_twins_bits(float8_moe_problem("alltoall"));
  // Each of the two experts gets 130 rows, which are two blocks in its weights' gradients.
  expect_twins_bits(moe_problem(/*ranks=*/1, {{"fp8", 1}, {"tokens", 130}, {"dtype", "float32"}}));
}

TEST(MoeLayer, EqualsItsTwinInFloat8OnTensorCores) {
  Problem problem = float8_moe_problem("deepep");
  for (const Arithmetic arithmetic : float8_arithmetics()) {
    problem.arithmetic = arithmetic;
    expect_twins_bits(problem);
  }
}

TEST(MoeLayer, EqualsItsTwinOnTensorCores) {
  TWINRANK_NEEDS_TENSOR_CORES();
  for (Problem problem :
       {moe_problem(/*ranks=*/1, {{"norm_topk_prob", 1}, {"dtype", "float16"}}),
        moe_problem(/*ranks=*/2, deepseek_with({})), awkward_moe_problem("deepep")}) {
    for (const Arithmetic arithmetic : tensor_core_arithmetics()) {
      problem.arithmetic = arithmetic;
      expect_twins_bits(problem);
    }
  }
}

MoeWeights moe_weights_in(const Tensors& in) {
  return {{in.at("gate_weight")},
          {in.at("gate_proj_weight")},
          {in.at("up_proj_weight")},
          {in.at("down_proj_weight")}};
}

TEST(MoeLayer, IsWhatTheShorthandFunctionsRun) {
  const Problem problem = moe_problem(/*ranks=*/2, {});
  const Description shorthand = [](const Rank& rank, const Tensors& in) {
    const MoeWeights weights = moe_weights_in(in);
    const MoeForward forward = moe_forward(rank.world(), in.at("hidden_states"), weights,
                                           {.top_k = 2, .save_for_backward = true});
    const MoeGradients grads =
        moe_backward(rank.world(), in.at("grad_out"), weights, forward.saved);
    return Tensors{{"out", forward.out},
                   {"grad_hidden_states", grads.tokens},
                   {"grad_gate_weight", grads.weights.router.weight},
                   {"grad_gate_proj_weight", grads.weights.gate_proj.weight},
                   {"grad_up_proj_weight", grads.weights.up_proj.weight},
                   {"grad_down_proj_weight", grads.weights.down_proj.weight}};
  };
  EXPECT_EQ(run(problem.inputs, shorthand), twin::moe(problem));
}

// The group's members are out of order and unevenly spaced, so its nodes are not mesh axes.
TEST(DeepEp, NumbersItsNodesByTheIndexInAnyGroup) {
  const std::vector<int> members{2, 0, 3, 1};
  const Problem problem =
      moe_problem(/*ranks=*/4, {{"dispatcher", "deepep"}, {"ranks_per_node", 2}, {"top_k", 4}});
  std::vector<Arrays> inputs(4);
  for (int index = 0; index < 4; ++index) inputs[members[index]] = problem.inputs[index];
  const std::vector<Arrays> outputs = run(inputs, [&](const Rank& rank, const Tensors& in) {
    const MoeLayer layer(rank.group("experts", members, GroupStream::own),
                         MoeConfig(4).dispatcher(MoeDispatcher::deepep).ranks_per_node(2),
                         moe_weights_in(in));
    return Tensors{{"out", layer.forward(in.at("hidden_states"), /*save_for_backward=*/false).out}};
  });
  const std::vector<Arrays> wanted = twin::moe(problem);
  for (int index = 0; index < 4; ++index) {
    EXPECT_EQ(outputs[members[index]].at("out"), wanted[index].at("out")) << index;
  }
}

TEST(MoeLayer, RefusesABackwardPassWithNothingSaved) {
  const Description description = [](const Rank& rank, const Tensors& in) {
    const MoeLayer layer(rank.world(), MoeConfig(1), moe_weights_in(in));
    layer.backward(in.at("grad_out"),
                   layer.forward(in.at("hidden_states"), /*save_for_backward=*/false));
    return Tensors{};
  };
  EXPECT_THAT([&] { run(moe_problem(/*ranks=*/1, {}).inputs, description); },
              throws_saying<InputError>("saved nothing", "save_for_backward"));
}

}  // namespace
}  // namespace twinrank::test
