// The catalogue entry of the MoE layer: what one rank runs, and the checks of its inputs.
// `gate_weight` is the router's weight, whereas `gate_proj_weight` belongs to the experts' SwiGLU.
// moe_parameters.cpp has the entry's parameters, and moe_workload.cpp its sizes and generators.

#include <algorithm>
#include <array>

#include "entries.h"
#include "input_check.h"
#include "moe_parameters.h"
#include "moe_workload.h"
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

/// One weight of the shared expert, which has no biases.
struct SharedWeight {
  std::string_view name;
  std::string_view outputs_axis;
  std::string_view inputs_axis;
  Linear MlpWeights::* member;
};

constexpr std::array<SharedWeight, 3> kSharedWeights = {{
    {"shared_gate_proj_weight", "shared_intermediate", "hidden", &MlpWeights::gate_proj},
    {"shared_up_proj_weight", "shared_intermediate", "hidden", &MlpWeights::up_proj},
    {"shared_down_proj_weight", "hidden", "shared_intermediate", &MlpWeights::down_proj},
}};

constexpr std::string_view kSelectionBias = "e_score_correction_bias";

/// Flattens [..., hidden] to [tokens, hidden].
Shape as_rows(const Shape& hidden_states) {
  return {hidden_states.elements_between(0, hidden_states.axes() - 1), hidden_states[-1]};
}

MoeLayer moe_layer_of(const Group& group, const Parameters& parameters, const Tensors& in) {
  MoeWeights weights;
  for (const Layer& layer : kLayers) {
    weights.*layer.member = {find_tensor(in, layer.weight), find_tensor(in, layer.bias)};
  }
  MlpWeights shared;
  for (const SharedWeight& weight : kSharedWeights) {
    shared.*weight.member = {find_tensor(in, weight.name)};
  }
  return MoeLayer(group, moe_config(parameters), weights)
      .e_score_correction_bias(find_tensor(in, kSelectionBias))
      .shared_expert(shared);
}

void add_weight_gradients(const MoeLayerGradients& grads, Tensors& outputs) {
  const auto add_output = [&](std::string_view input, const Tensor& grad) {
    if (grad) outputs.emplace(fmt::format("grad_{}", input), grad);
  };
  for (const Layer& layer : kLayers) {
    add_output(layer.weight, (grads.weights.*layer.member).weight);
    add_output(layer.bias, (grads.weights.*layer.member).bias);
  }
  for (const SharedWeight& weight : kSharedWeights) {
    add_output(weight.name, (grads.shared_expert.*weight.member).weight);
  }
}

Tensors describe_moe(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const MoeLayer layer =
      moe_layer_of(mesh_with_dp("ep", rank, parameters).along("ep"), parameters, in);
  const Tensor& hidden_states = in.at("hidden_states");
  const bool backward = in.contains("grad_out");
  const MoeLayerForward forward =
      layer.forward(reshape(hidden_states, as_rows(hidden_states.shape())), backward);
  Tensors outputs{{"out", forward.out}};
  if (!backward) return outputs;

  const MoeLayerGradients grads = layer.backward(in.at("grad_out"), forward);
  outputs.emplace("grad_hidden_states", reshape(grads.tokens, hidden_states.shape()));
  add_weight_gradients(grads, outputs);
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

void check_shared_expert(InputCheck& check) {
  const auto is_given = [&](const SharedWeight& weight) { return check.all_have(weight.name); };
  const auto* const given = std::ranges::find_if(kSharedWeights, is_given);
  if (given == kSharedWeights.end()) return;
  for (const SharedWeight& weight : kSharedWeights) {
    if (!is_given(weight)) {
      check.refuse_input(given->name,
                         fmt::format("but '{}' is missing; give all three of the shared expert's "
                                     "weights, or none",
                                     weight.name));
    }
    check.floats(weight.name, {weight.outputs_axis, weight.inputs_axis});
  }
}

void check_rank(InputCheck& check) {
  check.shared_float_type("hidden_states");
  check.axis("hidden_states", -1, "hidden");
  check.floats_or_float32("gate_weight", {"experts", "hidden"});
  if (check.has("gate_bias")) check.floats_or_float32("gate_bias", {"experts"});
  if (check.all_have(kSelectionBias)) check.floats_or_float32(kSelectionBias, {"experts"});
  check_experts(check);
  check_shared_expert(check);
  if (check.all_have("grad_out")) {
    check.set_size("tokens", as_rows(check.type_of("hidden_states").shape)[0],
                   "in this rank's 'hidden_states'");
    check.floats("grad_out", {"tokens", "hidden"});
  }
}

void check_moe(const Parameters& parameters, const WorldTypes& inputs) {
  const int ranks = group_size(parameters, std::ssize(inputs));
  check_moe_parameters(parameters, ranks);
  const std::int64_t local = parameters.integer("num_experts") / ranks;
  const std::string origin = fmt::format("with {} experts on {} ranks", local * ranks, ranks);
  check_each_group(parameters, inputs, [&](InputCheck& check) {
    check.set_size("experts", local * ranks, "in parameter 'num_experts'");
    check.set_size("local_experts", local, origin);
    check_rank(check);
  });
}

}  // namespace

Algorithm moe() {
  Algorithm algorithm{
      .name = "moe",
      .summary = "An expert-parallel mixture of SwiGLU experts: hidden_states and weights -> out",
      .parameters = moe_parameters(),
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
  algorithm.inputs.emplace_back(kSelectionBias);
  for (const SharedWeight& weight : kSharedWeights) {
    algorithm.inputs.emplace_back(weight.name);
    algorithm.outputs.push_back(fmt::format("grad_{}", weight.name));
  }
  return algorithm;
}

}  // namespace twinrank::entries
