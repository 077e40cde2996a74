// The catalogue entry of the column-parallel linear layer that all-gathers its input. An entry
// makes an algorithm available by name: `describe_*` is what one rank runs, `check_*` refuses
// inputs that do not fit, and `size_*` derives input shapes from settings such as `seq`.

#include "entries.h"
#include "float8_linear.h"
#include "twinrank/core/algorithms/linear.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::entries {
namespace {

Tensors describe_linear(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Group group = mesh_with_dp("sp", rank, parameters).along("sp");
  if (is_float8(in.at("x").dtype())) return describe_float8_linear(group, parameters, in);
  const Linear layer{in.at("weight"), find_tensor(in, "bias")};
  const AllGatherLinearForward forward = all_gather_linear_forward(group, in.at("x"), layer);
  if (!in.contains("grad_y")) return {{"y", forward.y}};
  const AllGatherLinearGradients grads =
      all_gather_linear_backward(group, in.at("grad_y"), layer, forward.gathered);
  Tensors outputs{{"y", forward.y}, {"grad_x", grads.x}, {"grad_weight", grads.layer.weight}};
  if (layer.bias) outputs.emplace("grad_bias", grads.layer.bias);
  return outputs;
}

void check_linear(const Parameters& parameters, const WorldTypes& inputs) {
  const int ranks = group_size(parameters, std::ssize(inputs));
  check_each_group(parameters, inputs, [&](InputCheck& check) {
    // Each rank may have its own number of output features.
    check.forget_size("features");
    if (is_float8(check.type_of("x").dtype)) {
      check_float8_linear(check, parameters);
      return;
    }
    check.floats("x", {"batch", "seq", "hidden"});
    check.same_dtype("x");
    check_has_no_float8_settings(check, parameters);
    check.floats("weight", {"features", "hidden"});
    if (check.has("bias")) check.floats("bias", {"features"});
    if (!check.all_have("grad_y")) return;
    check.set_size("whole_seq", Shape{ranks, check.size("seq")}.elements(),
                   fmt::format("on {} ranks", ranks));
    check.floats("grad_y", {"batch", "whole_seq", "features"});
  });
}

void size_linear(const Parameters& settings, Workload& workload) {
  const DType dtype = dtype_setting(settings);
  const std::int64_t features = settings.integer("features");
  const Shape x{settings.integer("batch"), tokens_per_rank(settings, workload.world_size),
                settings.integer("hidden")};
  TensorTypes types{{"x", {dtype, x}}, {"weight", {dtype, {features, x[2]}}}};
  if (settings.flag("bias")) types.emplace("bias", TensorType{dtype, {features}});
  if (settings.flag("backward")) {
    types.emplace(
        "grad_y",
        TensorType{dtype, {x[0], x[1] * group_size(settings, workload.world_size), features}});
  }
  if (is_float8(dtype)) {
    size_float8_linear(types, settings, workload);
  } else {
    workload.input_types = SameOnEveryRank{types};
  }
}

std::vector<Option> linear_parameters() {
  std::vector<Option> options = float8_linear_parameters();
  options.insert(options.begin(), dp_option());
  return options;
}

Option linear_dtype_option() {
  Option option = dtype_option();
  for (const internal::NumberFormat& format : internal::kNumberFormats) {
    if (is_float8(format.dtype)) option.choices.emplace_back(format.name);
  }
  return option;
}

}  // namespace

Algorithm all_gather_linear() {
  return {
      .name = "all-gather-linear",
      .summary = "Column-parallel linear layer on the all-gathered sequence: x, weight, bias -> y",
      .parameters = linear_parameters(),
      .sizes = {count_option("batch", "sequences in the batch", /*fallback=*/1, /*minimum=*/0),
                seq_option(), count_option("hidden", "input features per token", /*fallback=*/64),
                count_option("features", "output features on each rank", /*fallback=*/32),
                linear_dtype_option(), scaling_option(),
                flag_option("bias", "give the layer a bias"), backward_option()},
      .describe = describe_linear,
      .check = check_linear,
      .size = size_linear,
      .inputs = {"x", "weight", "bias", "grad_y", "x_scale", "weight_scale"},
      .outputs = {"y", "grad_x", "grad_weight", "grad_bias"}};
}

}  // namespace twinrank::entries
