// The generator of small random MoE problems, with any router, dispatcher and experts. A weight's
// standard deviation is 1 / sqrt(K), so that activations stay near 1. Each choice lists its
// simplest value first. `injects` occasionally makes a problem invalid on purpose.

#include <algorithm>
#include <cmath>

#include "catalogue/generators/case_builder.h"
#include "catalogue/generators/generators.h"

namespace twinrank::validate::generators {
namespace {

/// Rounds the values to multiples of 1/8, and adds `offsets` to the first values. A router's GEMM
/// on such values is exact in float32 in any order, so rounding cannot change the top-k.
void round_to_eighths(Array& array, const std::vector<float>& offsets = {}) {
  std::vector<float> values;
  for (const double value : array.numbers()) {
    values.push_back(static_cast<float>(std::round(value * 8) / 8));
  }
  for (std::size_t i = 0; i < std::min(offsets.size(), values.size()); ++i) values[i] += offsets[i];
  array = Array::from_floats(array.type(), values);
}

void add_experts(CaseBuilder& builder, Choices& choices, DType dtype, std::int64_t local_experts,
                 std::int64_t hidden) {
  const std::int64_t intermediate = choices.size("intermediate", {1, 5, 18});
  // Without an expert axis, all the experts of a rank use one MLP.
  const bool has_one_mlp = choices.flag("shared_weights");
  const bool bias = choices.flag("bias");
  const auto add = [&](const std::string& name, std::int64_t out_features,
                       std::int64_t in_features) {
    const Shape weight = has_one_mlp ? Shape{out_features, in_features}
                                     : Shape{local_experts, out_features, in_features};
    builder.add_to_all(name + "_weight", {dtype, weight}, 1 / std::sqrt(in_features));
    if (bias) {
      builder.add_to_all(
          name + "_bias",
          {dtype, has_one_mlp ? Shape{out_features} : Shape{local_experts, out_features}},
          /*scale=*/0.3);
    }
  };
  add("gate_proj", intermediate, hidden);
  add("up_proj", intermediate, hidden);
  add("down_proj", hidden, intermediate);
}

void add_shared_expert(CaseBuilder& builder, Choices& choices, DType dtype, std::int64_t hidden) {
  const std::int64_t intermediate = choices.size("shared_intermediate", {0, 0, 1, 21});
  if (intermediate == 0) return;
  for (const char* name : {"shared_gate_proj_weight", "shared_up_proj_weight"}) {
    builder.add_to_all(name, {dtype, {intermediate, hidden}}, 1 / std::sqrt(hidden));
  }
  builder.add_to_all("shared_down_proj_weight", {dtype, {hidden, intermediate}},
                     1 / std::sqrt(intermediate));
}

std::int64_t choose_divisor(Choices& choices, std::string_view name, std::int64_t number) {
  std::vector<std::int64_t> divisors;
  for (std::int64_t divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors[choices.below(name, std::ssize(divisors))];
}

/// A group may have a single expert, and top_k may take every expert of the allowed groups.
void choose_router(CaseBuilder& builder, Choices& choices, DType dtype, std::int64_t experts) {
  builder.set("scoring_func", choices.pick("scoring_func", {"softmax", "sigmoid"}));
  builder.set("norm_topk_prob", choices.size("norm_topk_prob", {0, 1}));
  builder.set("routed_scaling_factor", choices.pick("routed_scaling_factor", {1.0, 1.0, 2.5, 0.3}));
  const std::int64_t groups = choose_divisor(choices, "n_group", experts);
  const std::int64_t allowed_groups = std::min(choices.size("topk_group", {1, 2, 3}), groups);
  builder.set("n_group", groups);
  builder.set("topk_group", allowed_groups);
  builder.set("top_k",
              std::min(choices.size("top_k", {1, 2, 3, 8}), experts / groups * allowed_groups));
  if (choices.flag("selection_bias")) {
    // The larger bias makes many of the ranked values negative.
    builder.add_to_all("e_score_correction_bias",
                       {choices.pick("selection_bias_type", {DType::float32, dtype}), {experts}},
                       choices.pick("selection_bias_scale", {0.1, 2.0}));
  }
}

void choose_dispatcher(CaseBuilder& builder, Choices& choices) {
  if (!choices.flag("deepep")) return;
  builder.set("dispatcher", "deepep");
  if (choices.below("sets_nodes", 4) > 0) {
    builder.set("ranks_per_node", choose_divisor(choices, "ranks_per_node", builder.group_size()));
  }
}

/// Breaks one rule of the router, the shared expert or the dispatcher.
void spoil_variant(CaseBuilder& builder, Choices& choices, std::int64_t experts) {
  const std::string_view fault = choices.pick(
      "variant_fault", {"odd_groups", "few_groups", "few_experts", "half_shared", "odd_nodes"});
  if (fault == "odd_groups") {
    builder.set("n_group", experts + 1);
  } else if (fault == "few_groups") {
    builder.set("topk_group", builder.problem().parameters.integer("n_group") + 1);
  } else if (fault == "few_experts") {
    builder.set("n_group", experts);
    builder.set("topk_group", 1);
    builder.set("top_k", 2);
  } else if (fault == "half_shared") {
    for (Arrays& inputs : builder.problem().inputs) inputs.erase("shared_up_proj_weight");
  } else if (builder.group_size() > 2) {
    builder.set("dispatcher", "deepep");
    builder.set("ranks_per_node", builder.group_size() - 1);
  }
}

}  // namespace

Problem moe(Choices& choices) {
  CaseBuilder builder(choices);
  const DType dtype = choices.float_type();
  const DType router_type = choices.flag("float32_router") ? DType::float32 : dtype;
  const std::int64_t local_experts = choices.size("local_experts", {1, 2, 3, 4});
  const std::int64_t experts = (local_experts * builder.group_size()) +
                               (builder.group_size() > 1 && builder.injects("odd_experts") ? 1 : 0);
  const std::int64_t hidden = choices.size("hidden", {1, 4, 19});
  // Only small worlds get many tokens on each rank, which keeps the float64 reference fast.
  const std::int64_t most_tokens =
      choices.size("tokens", {1, 3, 9, builder.world_size() < 4 ? 300 : 20});
  // A large router bias sends nearly every token to the first few experts, and leaves others idle.
  constexpr float kHotExpertBias = 8;
  const std::vector<float> hot_expert_biases(choices.size("hot_experts", {0, 1, 3}),
                                             kHotExpertBias);
  const bool backward = choices.flag("backward");
  builder.set("num_experts", experts);
  choose_router(builder, choices, dtype, experts);
  choose_dispatcher(builder, choices);
  if (choices.pick("fp8", {false, false, false, true})) builder.set("fp8", 1);
  add_experts(builder, choices, dtype, local_experts, hidden);
  add_shared_expert(builder, choices, dtype, hidden);

  for (int rank = 0; rank < builder.world_size(); ++rank) {
    const std::int64_t tokens =
        choices.size("tokens of " + std::to_string(rank), {0, 1, most_tokens, most_tokens});
    // Odd ranks get a leading batch axis, which the algorithm must flatten.
    builder.add(rank, "hidden_states",
                {dtype, rank % 2 == 0 ? Shape{tokens, hidden} : Shape{1, tokens, hidden}});
    builder.add(rank, "gate_weight", {router_type, {experts, hidden}}, 1 / std::sqrt(hidden));
    if (!hot_expert_biases.empty()) builder.add(rank, "gate_bias", {router_type, {experts}});
    if (backward) builder.add(rank, "grad_out", {dtype, {tokens, hidden}});
    Arrays& inputs = builder.problem().inputs[rank];
    round_to_eighths(inputs.at("hidden_states"));
    round_to_eighths(inputs.at("gate_weight"));
    if (!hot_expert_biases.empty()) round_to_eighths(inputs.at("gate_bias"), hot_expert_biases);
  }
  if (builder.injects("bad_variant")) spoil_variant(builder, choices, experts);
  return builder.problem();
}

}  // namespace twinrank::validate::generators
