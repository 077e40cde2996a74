// The catalogue entry of the context-parallel causal conv1d. An entry makes an algorithm available
// by name: `describe_*` is what one rank runs, `check_*` refuses inputs that do not fit, and
// `size_*` derives input shapes from settings such as `seq`.

#include <algorithm>
#include <functional>

#include "entries.h"
#include "packed_sequences.h"
#include "twinrank/core/algorithms/causal_conv1d.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/ops.h"

namespace twinrank::entries {
namespace {

Tensors describe_conv(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Group group = mesh_with_dp("cp", rank, parameters).along("cp");
  const ConvLayer layer{
      in.at("weight"), find_tensor(in, "bias"),
      parameters.text("activation") == "none" ? Activation::none : Activation::silu};
  // The inputs are [1, tokens, channels], and the algorithm takes them without the batch axis.
  const Shape& shape = in.at("x").shape();
  const CausalConv1dForward forward = causal_conv1d_forward(
      group, reshape(in.at("x"), shape.without_leading()), in.at("cu_seqlens"), layer);
  Tensors outputs{{"y", reshape(forward.y, shape)}};
  if (!in.contains("grad_y")) return outputs;
  const CausalConv1dGradients grads = causal_conv1d_backward(
      group, reshape(in.at("grad_y"), shape.without_leading()), layer, forward.saved);
  outputs.insert({{"grad_x", reshape(grads.x, shape)}, {"grad_weight", grads.weight}});
  if (layer.bias) outputs.emplace("grad_bias", grads.bias);
  return outputs;
}

void check_conv(const Parameters& parameters, const WorldTypes& inputs) {
  check_each_group(parameters, inputs, [](InputCheck& check) {
    check.set_size("batch", 1, "where sequences are packed");
    check.floats("x", {"batch", "tokens", "channels"});
    check.floats_or_float32("weight", {"channels", "width"});
    if (check.size("width") == 0) {
      check.refuse_input("weight", "but its width must be 1 or more");
    }
    if (check.all_have("bias")) check.floats_or_float32("bias", {"channels"});
    check_cu_seqlens_type(check);
    if (check.all_have("grad_y")) {
      check.floats("grad_y", {"batch", "tokens", "channels"});
    }
  });
}

/// Cuts `tokens` into sequences at random positions. Some sequences may be empty.
Array generate_boundaries(internal::Random random, const TensorType& type, std::int64_t tokens) {
  std::vector<std::int64_t> boundaries(type.shape[0]);
  for (std::int64_t& boundary : boundaries) boundary = random.below(tokens + 1);
  boundaries.front() = 0;
  boundaries.back() = tokens;
  std::ranges::sort(boundaries);
  return Array::from_integers(type, boundaries);
}

void size_conv(const Parameters& settings, Workload& workload) {
  const int ranks = group_size(settings, workload.world_size);
  const TensorType x{
      dtype_setting(settings),
      {1, tokens_per_rank(settings, workload.world_size), settings.integer("channels")}};
  TensorTypes types{{"x", x},
                    {"weight", {x.dtype, {x.shape[2], settings.integer("width")}}},
                    {"cu_seqlens", {DType::int64, {settings.integer("sequences") + 1}}}};
  if (settings.flag("bias")) types.emplace("bias", TensorType{x.dtype, {x.shape[2]}});
  if (settings.flag("backward")) types.emplace("grad_y", x);
  workload.input_types = SameOnEveryRank{types};
  workload.draw_inputs = generate_each_input(
      workload, [=](std::uint64_t seed, const std::string& name, const TensorType& type, int rank) {
        // The boundaries are seeded per group, the layer once for all, and the tokens per rank.
        if (name == "cu_seqlens") {
          return generate_boundaries({seed, name, rank / ranks}, type, x.shape[1] * ranks);
        }
        const bool is_layer = name == "weight" || name == "bias";
        return internal::Random(seed, name, is_layer ? 0 : rank).array(type);
      });
}

}  // namespace

Algorithm causal_conv1d() {
  return {
      .name = "causal-conv1d",
      .summary = "Causal conv1d over packed, sharded sequences: x, weight, bias, cu_seqlens -> y",
      .parameters = {dp_option(),
                     choice_option("activation",
                                   "applied after the bias; swish is another name for silu",
                                   {"none", "silu", "swish"})},
      .sizes = {seq_option(),
                count_option("sequences", "sequences of random length packed into seq",
                             /*fallback=*/1),
                count_option("channels", "channels per token", /*fallback=*/64),
                count_option("width", "kernel size, in tokens", /*fallback=*/4), dtype_option(),
                flag_option("bias", "give the layer a bias"), backward_option()},
      .describe = describe_conv,
      .check = check_conv,
      .size = size_conv,
      .check_values = std::bind_front(check_cu_seqlens_values, "x"),
      .inputs = {"x", "weight", "bias", "cu_seqlens", "grad_y"},
      .outputs = {"y", "grad_x", "grad_weight", "grad_bias"}};
}

}  // namespace twinrank::entries
