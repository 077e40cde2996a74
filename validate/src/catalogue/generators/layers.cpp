// Generators of small random test problems for the linear layer and the convolution. A weight's
// standard deviation is 1 / sqrt(K), so that activations stay near 1. Each choice lists its
// simplest value first. `injects` occasionally makes a problem invalid on purpose.

#include <algorithm>
#include <cmath>

#include "catalogue/generators/case_builder.h"
#include "catalogue/generators/generators.h"
#include "twinrank/core/float8.h"

namespace twinrank::validate::generators {
namespace {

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

/// Adds an FP8 operand and its scales, which are of any kind that `blocks` does not exceed.
void add_float8_operand(CaseBuilder& builder, Choices& choices, const std::string& name,
                        const Shape& shape, Scaling blocks) {
  constexpr double kDeviation = 100;
  builder.add_to_all(
      name, {choices.pick(name + "_format", {DType::float8_e4m3fn, DType::float8_e5m2}), shape},
      kDeviation);
  const Scaling scaling =
      choices.pick(name + "_scaling", {Scaling::tensorwise, Scaling::rowwise, blocks});
  builder.add_to_all(name + "_scale", {DType::float32, scales_shape(shape, scaling)},
                     1 / kDeviation);
  if (scaling == blocks) builder.set("fast_accum", 0);
}

Problem float8_linear(CaseBuilder& builder, Choices& choices) {
  const Shape x{choices.size("batch", {1, 2, 3, 0}), choices.size("seq", {1, 2, 7, 0}),
                choices.size("float8_hidden", {1, 33, 128, 300})};
  const std::int64_t features =
      choices.size("float8_features", {1, 17, builder.world_size() < 4 ? 130 : 4});
  builder.set("out_dtype", std::string(to_string(choices.float_type())));
  builder.set("fast_accum", choices.below("fast_accum", 2));
  add_float8_operand(builder, choices, "x", x, Scaling::blockwise_1x128);
  add_float8_operand(builder, choices, "weight", {features, x[2]}, Scaling::blockwise_128x128);
  if (choices.flag("bias")) builder.add_to_all("bias", {DType::bfloat16, {features}});
  return builder.problem();
}

}  // namespace

Problem all_gather_linear(Choices& choices) {
  CaseBuilder builder(choices);
  if (choices.pick("float8", {false, false, true})) return float8_linear(builder, choices);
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
