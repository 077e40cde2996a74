// The catalogue entry of the MoE layer: what one rank runs, and the checks of its inputs.
// `gate_weight` is the router's weight, whereas `gate_proj_weight` belongs to the experts' SwiGLU.
// moe_workload.cpp has the entry's sizes and generators.

#include <array>
#include <utility>

#include "entries.h"
#include "input_check.h"
#include "moe_workload.h"
#include "twinrank/core/algorithms/moe.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank::entries {
namespace {

/// One linear layer of the MoE: its inputs' names, its weight's axes, and its field in MoeWeights.
struct Layer {
  std::string_view weight;
  std::string_view bias;
  std::string_view outputs_axis;
  std::string_view inputs_axis;
  Linear MoeWeights::* member;
};

/// The router comes first, and the experts' three projections follow.
constexpr std::array<Layer, 4> kLayers = {{
    {"gate_weight", "gate_bias", "experts", "hidden", &MoeWeights::router},
    {"gate_proj_weight", "gate_proj_bias", "intermediate", "hidden", &MoeWeights::gate_proj},
    {"up_proj_weight", "up_proj_bias", "intermediate", "hidden", &MoeWeights::up_proj},
    {"down_proj_weight", "down_proj_bias", "hidden", "intermediate", &MoeWeights::down_proj},
}};

/// Flattens [..., hidden] to [tokens, hidden].
Shape as_rows(const Shape& hidden_states) {
  return {hidden_states.elements_between(0, hidden_states.axes() - 1), hidden_states[-1]};
}

Tensors describe_moe(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Group group = mesh_with_dp("ep", rank, parameters).along("ep");
  MoeWeights weights;
  for (const Layer& layer : kLayers) {
    weights.*layer.member = {find_tensor(in, layer.weight), find_tensor(in, layer.bias)};
  }
  const Tensor& hidden_states = in.at("hidden_states");
  const Shape rows = as_rows(hidden_states.shape());
  const bool backward = in.contains("grad_out");
  const MoeForward forward =
      moe_forward(group, reshape(hidden_states, rows), weights,
                  {.top_k = parameters.integer("top_k"), .save_for_backward = backward});
  Tensors outputs{{"out", forward.out}};
  if (!backward) return outputs;

  const MoeGradients grads = moe_backward(group, in.at("grad_out"), weights, forward.saved);
  outputs.emplace("grad_hidden_states", reshape(grads.tokens, hidden_states.shape()));
  for (const Layer& layer : kLayers) {
    const Linear& grad = grads.weights.*layer.member;
    outputs.emplace(fmt::format("grad_{}", layer.weight), grad.weight);
    if (grad.bias) outputs.emplace(fmt::format("grad_{}", layer.bias), grad.bias);
  }
  return outputs;
}

void check_experts(InputCheck& check) {
  // Experts that share one MLP have no leading "local_experts" axis.
  const std::size_t first_axis = check.type_of("gate_proj_weight").shape.axes() >= 3 ? 0 : 1;
  // Each rank's experts may have their own intermediate size.
  check.forget_size("intermediate");
  for (const Layer& layer : std::span(kLayers).subspan(1)) {
    const std::array<std::string_view, 3> axes = {"local_experts", layer.outputs_axis,
                                                  layer.inputs_axis};
    const InputCheck::Axes weight_axes = std::span(axes).subspan(first_axis);
    check.floats(layer.weight, weight_axes);
    if (check.has(layer.bias)) check.floats(layer.bias, weight_axes.first(weight_axes.size() - 1));
  }
}

void check_rank(InputCheck& check) {
  check.shared_float_type("hidden_states");
  check.axis("hidden_states", -1, "hidden");
  check.floats_or_float32("gate_weight", {"experts", "hidden"});
  if (check.has("gate_bias")) check.floats_or_float32("gate_bias", {"experts"});
  check_experts(check);
  if (check.all_have("grad_out")) {
    check.set_size("tokens", as_rows(check.type_of("hidden_states").shape)[0],
                   "in this rank's 'hidden_states'");
    check.floats("grad_out", {"tokens", "hidden"});
  }
}

void check_moe(const Parameters& parameters, const WorldTypes& inputs) {
  const int ranks = group_size(parameters, std::ssize(inputs));
  const std::int64_t local = local_experts(parameters, ranks);
  const std::string origin = fmt::format("with {} experts on {} ranks", local * ranks, ranks);
  check_each_group(parameters, inputs, [&](InputCheck& check) {
    check.set_size("experts", local * ranks, "in parameter 'num_experts'");
    check.set_size("local_experts", local, origin);
    check_rank(check);
  });
}

Option required_count(std::string name, std::string help) {
  Option option = count_option(std::move(name), std::move(help), /*fallback=*/std::nullopt);
  option.required = true;
  return option;
}

}  // namespace

Algorithm moe() {
  Algorithm algorithm{
      .name = "moe",
      .summary = "An expert-parallel mixture of SwiGLU experts: hidden_states and weights -> out",
      .parameters = {dp_option(),
                     required_count("num_experts",
                                    "experts in a group; generate and estimate use 2 per rank"),
                     required_count("top_k",
                                    "experts chosen per token; generate and estimate use 2")},
      .sizes = moe_sizes(),
      .describe = describe_moe,
      .check = check_moe,
      .size = size_moe,
      .inputs = {"hidden_states", "grad_out"},
      .outputs = {"out", "grad_hidden_states"}};
  for (const Layer& layer : kLayers) {
    for (const std::string_view name : {layer.weight, layer.bias}) {
      algorithm.inputs.emplace_back(name);
      algorithm.outputs.push_back(fmt::format("grad_{}", name));
    }
  }
  return algorithm;
}

}  // namespace twinrank::entries
