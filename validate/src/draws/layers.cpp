// Problems for the algorithms that have weights.

#include <algorithm>
#include <cmath>

#include "draws/draws.h"

namespace twinrank::validate::draws {
namespace {

/// To multiples of 1/8, whose sums of products are exact in any order. A router's ties are then
/// real ties, and no rounding can change its choice.
void coarsen(Array& array, const std::vector<float>& offsets = {}) {
  std::vector<float> values;
  for (const double value : array.numbers()) {
    values.push_back(static_cast<float>(std::round(value * 8) / 8));
  }
  for (std::size_t i = 0; i < std::min(offsets.size(), values.size()); ++i) values[i] += offsets[i];
  array = Array::from_floats(array.type(), values);
}

void add_experts(Draft& draft, Choices& choices, DType dtype, std::int64_t local,
                 std::int64_t hidden) {
  const std::int64_t intermediate = choices.size("intermediate", {1, 5, 18});
  const bool shared = choices.flag("shared_weights");
  const bool bias = choices.flag("bias");
  const auto add = [&](const std::string& name, std::int64_t outputs, std::int64_t inputs) {
    const Shape weight = shared ? Shape{outputs, inputs} : Shape{local, outputs, inputs};
    draft.add_to_all(name + "_weight", {dtype, weight}, 1 / std::sqrt(inputs));
    if (bias) {
      draft.add_to_all(name + "_bias", {dtype, shared ? Shape{outputs} : Shape{local, outputs}},
                       0.3);
    }
  };
  add("gate_proj", intermediate, hidden);
  add("up_proj", intermediate, hidden);
  add("down_proj", hidden, intermediate);
}

std::vector<std::int64_t> draw_boundaries(Draft& draft, Choices& choices, std::int64_t tokens) {
  const Shape inner{choices.size("more_sequences", {0, 1, 3, 12})};
  std::vector<std::int64_t> boundaries =
      choices.values("starts", 0, {DType::int64, inner}, static_cast<double>(tokens)).integers();
  boundaries.insert(boundaries.end(), {0, tokens});
  std::ranges::sort(boundaries);
  if (draft.spoils("unordered")) std::swap(boundaries[1], boundaries.back());
  if (draft.spoils("too_long")) ++boundaries.back();
  return boundaries;
}

}  // namespace

Problem moe(Choices& choices) {
  Draft draft(choices);
  const DType dtype = choices.float_type();
  const DType router_type = choices.flag("float32_router") ? DType::float32 : dtype;
  const std::int64_t local = choices.size("local_experts", {1, 2, 3});
  const std::int64_t experts =
      (local * draft.ranks()) + (draft.ranks() > 1 && draft.spoils("odd_experts") ? 1 : 0);
  const std::int64_t hidden = choices.size("hidden", {1, 4, 19});
  const std::int64_t most_tokens =
      choices.size("tokens", {1, 3, 9, draft.world_size() < 4 ? 300 : 20});
  const std::vector<float> hot(choices.size("hot_experts", {0, 1, 3}), 8);
  const bool backward = choices.flag("backward");
  draft.set("num_experts", experts);
  draft.set("top_k", std::min(choices.size("top_k", {1, 2, 3, 8}), experts));
  add_experts(draft, choices, dtype, local, hidden);

  for (int rank = 0; rank < draft.world_size(); ++rank) {
    const std::int64_t tokens =
        choices.size("tokens of " + std::to_string(rank), {0, 1, most_tokens, most_tokens});
    draft.add(rank, "hidden_states",
              {dtype, rank % 2 == 0 ? Shape{tokens, hidden} : Shape{1, tokens, hidden}});
    draft.add(rank, "gate_weight", {router_type, {experts, hidden}}, 1 / std::sqrt(hidden));
    if (!hot.empty()) draft.add(rank, "gate_bias", {router_type, {experts}});
    if (backward) draft.add(rank, "grad_out", {dtype, {tokens, hidden}});
    Arrays& inputs = draft.problem().inputs[rank];
    coarsen(inputs.at("hidden_states"));
    coarsen(inputs.at("gate_weight"));
    if (!hot.empty()) coarsen(inputs.at("gate_bias"), hot);
  }
  return draft.problem();
}

Problem all_gather_linear(Choices& choices) {
  Draft draft(choices);
  const DType dtype = choices.float_type();
  const Shape x{choices.size("batch", {1, 2, 3, 0}), choices.size("seq", {1, 2, 7, 0}),
                choices.size("hidden", {1, 6, 33})};
  const std::int64_t features = choices.size("features", {1, 4, 17});
  draft.add_to_all("x", {dtype, x});
  draft.add_to_all("weight", {dtype, {features, x[2]}}, 1 / std::sqrt(x[2]));
  if (choices.flag("bias")) draft.add_to_all("bias", {dtype, {features}});
  if (choices.flag("backward")) {
    draft.add_to_all("grad_y", {dtype, {x[0], x[1] * draft.ranks(), features}});
  }
  return draft.problem();
}

Problem causal_conv1d(Choices& choices) {
  Draft draft(choices);
  const TensorType x{
      choices.float_type(),
      {1, choices.size("tokens", {1, 2, 3, 8, 259, 0}), choices.size("channels", {1, 3, 18})}};
  const std::int64_t width = choices.size("width", {1, 2, 4, 4, 7, 20});
  draft.set("activation", choices.pick("activation", {"none", "silu", "swish"}));
  draft.add_to_all("x", x);
  draft.add_to_all("weight", {x.dtype, {x.shape[2], width}}, 1 / std::sqrt(width));
  if (choices.flag("bias")) draft.add_to_all("bias", {x.dtype, {x.shape[2]}});
  if (choices.flag("backward")) draft.add_to_all("grad_y", x);
  const std::vector<std::int64_t> boundaries =
      draw_boundaries(draft, choices, x.shape[1] * draft.ranks());
  const TensorType type{choices.pick("index_type", {DType::int64, DType::int32}),
                        {std::ssize(boundaries)}};
  for (Arrays& inputs : draft.problem().inputs) {
    inputs.emplace("cu_seqlens", Array::from_integers(type, boundaries));
  }
  return draft.problem();
}

}  // namespace twinrank::validate::draws
