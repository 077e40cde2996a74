#include "float8_linear.h"

#include "entries.h"
#include "twinrank/core/algorithms/linear.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/internal/scale_shapes.h"
#include "twinrank/core/ops.h"

namespace twinrank::entries {
namespace {

DType out_dtype_of(const Parameters& parameters) {
  if (!parameters.contains("out_dtype")) return DType::bfloat16;
  return parse_dtype(parameters.text("out_dtype")).value_or(DType::bfloat16);
}

/// `scaling` has a value, since the inputs were checked.
Float8Tensor with_scales(const Tensor& values, const Tensor& scales,
                         std::optional<Scaling> scaling) {
  const Scaling kind = scaling.value_or(Scaling::tensorwise);
  return {values, reshape(scales, scales_shape(values.shape(), kind)), kind};
}

/// Refuses the scales of `operand`, and names the shapes that would fit.
[[noreturn]] void refuse_scales(const InputCheck& check, const std::string& operand,
                                Scaling blocks) {
  const Shape& shape = check.type_of(operand).shape;
  check.refuse_input(
      operand + "_scale",
      fmt::format("but '{}' is {}; give one scale, or {} with one for each row, or {} with one for "
                  "each block of {} x 128",
                  operand, shape, scales_shape(shape, Scaling::rowwise),
                  scales_shape(shape, blocks), blocks == Scaling::blockwise_1x128 ? 1 : 128));
}

void check_scales(InputCheck& check, const Parameters& parameters) {
  check.dtype("x_scale", DType::float32);
  check.dtype("weight_scale", DType::float32);
  const std::optional<Scaling> of_x =
      internal::activation_scaling(check.type_of("x").shape, check.type_of("x_scale").shape);
  if (!of_x) refuse_scales(check, "x", Scaling::blockwise_1x128);
  // The ranks all-gather these scales.
  check.same_type("x_scale");
  const std::optional<Scaling> of_weight = internal::weight_scaling(
      check.type_of("weight").shape, check.type_of("weight_scale").shape, *of_x);
  if (!of_weight) refuse_scales(check, "weight", Scaling::blockwise_128x128);

  if (!parameters.flag("fast_accum") || check.size("hidden") <= internal::kScaleBlock) return;
  for (const auto& [name, scaling] : {std::pair("x_scale", *of_x), {"weight_scale", *of_weight}}) {
    if (scaling == Scaling::tensorwise || scaling == Scaling::rowwise) continue;
    check.refuse_input(name,
                       "which changes every 128 terms, but fast_accum=1 scales only the whole sum; "
                       "set fast_accum=0");
  }
}

/// Scales vary by a factor of 3, so that using a wrong one shows in the result.
Array random_scales(internal::Random random, const TensorType& type, float typical) {
  constexpr std::int64_t kSteps = 1 << 16;
  std::vector<float> scales(type.shape.elements());
  for (float& scale : scales) {
    scale = typical * (0.5F + (static_cast<float>(random.below(kSteps)) / kSteps));
  }
  return Array::from_floats(type, scales);
}

}  // namespace

std::vector<Option> float8_linear_parameters() {
  Option out_dtype =
      choice_option("out_dtype", "type of y for FP8 operands; the default is bfloat16",
                    internal::working_float_names());
  out_dtype.fallback.reset();
  return {out_dtype, flag_option("fast_accum", "keep the whole FP8 sum in the tensor cores")};
}

Option scaling_option() {
  return choice_option("scaling",
                       "for FP8: a scale for each tensor, each row, or each block of 128",
                       {"tensorwise", "rowwise", "blockwise"});
}

Tensors describe_float8_linear(const Group& group, const Parameters& parameters,
                               const Tensors& in) {
  const Tensor& x_scale = in.at("x_scale");
  const Tensor& weight_scale = in.at("weight_scale");
  const Float8Tensor x = with_scales(
      in.at("x"), x_scale, internal::activation_scaling(in.at("x").shape(), x_scale.shape()));
  const Float8Tensor weight = with_scales(
      in.at("weight"), weight_scale,
      internal::weight_scaling(in.at("weight").shape(), weight_scale.shape(), x.scaling()));
  const ScaledMatmulOptions options = ScaledMatmulOptions(out_dtype_of(parameters))
                                          .fast_accum(parameters.flag("fast_accum"))
                                          .bias(find_tensor(in, "bias"));
  return {{"y", all_gather_scaled_matmul(group, x, weight, options)}};
}

void check_float8_linear(InputCheck& check, const Parameters& parameters) {
  check.same_dtype("x");
  check.shape("x", {"batch", "seq", "hidden"});
  if (!is_float8(check.type_of("weight").dtype)) {
    check.refuse_input("weight", "but 'x' is FP8; quantise the weight too, or neither");
  }
  check.shape("weight", {"features", "hidden"});
  check_scales(check, parameters);
  if (check.has("bias")) {
    if (!is_working_float(check.type_of("bias").dtype)) {
      check.refuse_input("bias",
                         fmt::format("but must be {}; convert it", internal::working_float_list()));
    }
    check.shape("bias", {"features"});
  }
  if (check.has("grad_y")) {
    check.refuse_input("grad_y",
                       "but FP8 operands have no backward pass; run each of its GEMMs as a forward "
                       "pass of its own");
  }
}

void check_has_no_float8_settings(const InputCheck& check, const Parameters& parameters) {
  for (const char* name : {"x_scale", "weight_scale"}) {
    if (check.has(name)) {
      check.refuse_input(name, "but only FP8 operands have scales; leave it out, or quantise 'x'");
    }
  }
  if (parameters.flag("fast_accum")) {
    check.refuse_input("x", "but fast_accum=1 applies only to FP8; leave that out");
  }
  if (parameters.contains("out_dtype") && out_dtype_of(parameters) != check.type_of("x").dtype) {
    check.refuse_input("x", fmt::format("but out_dtype={} applies only to FP8; leave that out",
                                        out_dtype_of(parameters)));
  }
}

void size_float8_linear(TensorTypes types, const Parameters& settings, Workload& workload) {
  const std::string& scaling = settings.text("scaling");
  const auto add_scales = [&](const std::string& operand, Scaling blocks) {
    Scaling kind = scaling == "rowwise" ? Scaling::rowwise : Scaling::tensorwise;
    if (scaling == "blockwise") kind = blocks;
    types.emplace(operand + "_scale",
                  TensorType{DType::float32, scales_shape(types.at(operand).shape, kind)});
  };
  add_scales("x", Scaling::blockwise_1x128);
  add_scales("weight", Scaling::blockwise_128x128);
  if (types.contains("bias")) types.at("bias").dtype = out_dtype_of(settings);
  workload.input_types = SameOnEveryRank{types};
  workload.draw_inputs = generate_each_input(
      workload, [](std::uint64_t seed, const std::string& name, const TensorType& type, int rank) {
        // The values fill most of e4m3's range, and the scales bring them back to about 1.
        constexpr float kDeviation = 128;
        internal::Random random(seed, name, rank);
        if (name.ends_with("_scale")) return random_scales(random, type, 1 / kDeviation);
        return random.array(type, is_float8(type.dtype) ? kDeviation : 1);
      });
}

}  // namespace twinrank::entries
