// Generators of small random test problems for the algorithms that have weights. A weight's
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
  // Shared weights have no expert axis: all the experts of a rank use one MLP.
  const bool shared = choices.flag("shared_weights");
  const bool bias = choices.flag("bias");
  const auto add = [&](const std::string& name, std::int64_t out_features,
                       std::int64_t in_features) {
    const Shape weight =
        shared ? Shape{out_features, in_features} : Shape{local_experts, out_features, in_features};
    builder.add_to_all(name + "_weight", {dtype, weight}, 1 / std::sqrt(in_features));
    if (bias) {
      builder.add_to_all(name + "_bias",
                         {dtype, shared ? Shape{out_features} : Shape{local_experts, out_features}},
                         /*scale=*/0.3);
    }
  };
  add("gate_proj", intermediate, hidden);
  add("up_proj", intermediate, hidden);
  add("down_proj", hidden, intermediate);
}

/// Cuts `tokens` into packed sequences at random places, which may make some sequences empty.
std::vector<std::int64_t> choose_cu_seqlens(CaseBuilder& builder, Choices& choices,
                                            std::int64_t tokens) {
  const Shape inner{choices.size("more_sequences", {0, 1, 3, 12})};
  std::vector<std::int64_t> boundaries =
      choices.values("starts", /*rank=*/0, {DType::int64, inner}, static_cast<double>(tokens))
          .integers();
  boundaries.insert(boundaries.end(), {0, tokens});
  std::ranges::sort(boundaries);
  if (builder.injects("unordered")) std::swap(boundaries[1], boundaries.back());
  if (builder.injects("too_long")) ++boundaries.back();
  return boundaries;
}

}  // namespace

Problem moe(Choices& choices) {
  CaseBuilder builder(choices);
  const DType dtype = choices.float_type();
  const DType router_type = choices.flag("float32_router") ? DType::float32 : dtype;
  const std::int64_t local_experts = choices.size("local_experts", {1, 2, 3});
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
  builder.set("top_k", std::min(choices.size("top_k", {1, 2, 3, 8}), experts));
  add_experts(builder, choices, dtype, local_experts, hidden);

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
  return builder.problem();
}

Problem all_gather_linear(Choices& choices) {
  CaseBuilder builder(choices);
  const DType dtype = choices.float_type();
  const Shape x{choices.size("batch", {1, 2, 3, 0}), choices.size("seq", {1, 2, 7, 0}),
                choices.size("hidden", {1, 6, 33})};
  const std::int64_t features = choices.size("features", {1, 4, 17});
  builder.add_to_all("x", {dtype, x});
  builder.add_to_all("weight", {dtype, {features, x[2]}}, 1 / std::sqrt(x[2]));
  if (choices.flag("bias")) builder.add_to_all("bias", {dtype, {features}});
  if (choices.flag("backward")) {
    builder.add_to_all("grad_y", {dtype, {x[0], x[1] * builder.group_size(), features}});
  }
  return builder.problem();
}

Problem causal_conv1d(Choices& choices) {
  CaseBuilder builder(choices);
  const TensorType x{
      choices.float_type(),
      {1, choices.size("tokens", {1, 2, 3, 8, 259, 0}), choices.size("channels", {1, 3, 18})}};
  const std::int64_t width = choices.size("width", {1, 2, 4, 4, 7, 20});
  builder.set("activation", choices.pick("activation", {"none", "silu", "swish"}));
  builder.add_to_all("x", x);
  builder.add_to_all("weight", {x.dtype, {x.shape[2], width}}, 1 / std::sqrt(width));
  if (choices.flag("bias")) builder.add_to_all("bias", {x.dtype, {x.shape[2]}});
  if (choices.flag("backward")) builder.add_to_all("grad_y", x);
  const std::vector<std::int64_t> boundaries =
      choose_cu_seqlens(builder, choices, x.shape[1] * builder.group_size());
  const TensorType type{choices.pick("index_type", {DType::int64, DType::int32}),
                        {std::ssize(boundaries)}};
  for (Arrays& inputs : builder.problem().inputs) {
    inputs.emplace("cu_seqlens", Array::from_integers(type, boundaries));
  }
  return builder.problem();
}

}  // namespace twinrank::validate::generators
