// Generators of small random test problems for the algorithms that only move data between ranks, or
// sum it. Each choice lists its simplest value first, and repeats a value to make it more likely.
// `injects` occasionally makes a problem invalid on purpose.

#include <numeric>

#include "catalogue/generators/case_builder.h"
#include "catalogue/generators/generators.h"

namespace twinrank::validate::generators {
namespace {

/// Large enough that misplaced values differ, and small enough that a sum over 64 ranks fits int32.
constexpr double kLargestInteger = 1e6;

std::int64_t sum_of(const Array& counts) {
  const std::vector<std::int64_t> values = counts.integers();
  return std::reduce(values.begin(), values.end());
}

/// Chooses a shape with `least_axes` to 3 axes.
Shape choose_shape(Choices& choices, std::int64_t least_axes) {
  std::vector<std::int64_t> sizes(least_axes + choices.below("axes", 4 - least_axes));
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    sizes[axis] = choices.size("size " + std::to_string(axis), {1, 1, 2, 2, 3, 3, 5, 11, 0});
  }
  return Shape(sizes);
}

/// Chooses an axis, which may be negative, and sets the parameter `name` to that axis.
int choose_axis(CaseBuilder& builder, Choices& choices, const std::string& name,
                const Shape& shape) {
  const auto axis = static_cast<int>(choices.below(name, shape.axes()) -
                                     (choices.flag(name + " from the end") ? shape.axes() : 0));
  builder.set(name, axis);
  return axis;
}

/// Chooses a pad that makes `size` divisible by the group size. Some pads are a whole group size
/// longer than necessary.
std::int64_t choose_split_pad(CaseBuilder& builder, Choices& choices, std::int64_t size) {
  std::int64_t pad = choices.size("spare_pad", {0, 0, builder.group_size()});
  while ((size + pad) % builder.group_size() != 0) ++pad;
  return pad + (builder.injects("odd_pad") ? 1 : 0);
}

/// Chooses how much padding to drop after gathering shards of length `size`.
std::int64_t choose_gather_pad(CaseBuilder& builder, Choices& choices, std::int64_t size) {
  const std::int64_t whole = size * builder.group_size();
  return builder.injects("long_pad") ? whole + 1 : choices.below("dropped", whole + 1);
}

/// Adds the input x on every rank, as int32 a quarter of the time, and returns the problem.
Problem finish_with_x(CaseBuilder& builder, Choices& choices, const Shape& shape) {
  const DType dtype =
      choices.pick("integers", {false, false, false, true}) ? DType::int32 : choices.float_type();
  builder.add_to_all("x", {dtype, shape}, is_integer(dtype) ? kLargestInteger : 1);
  return builder.problem();
}

/// `choose_split_pad` or `choose_gather_pad`.
using PadChooser = std::int64_t (*)(CaseBuilder&, Choices&, std::int64_t);

Problem sequence_problem(Choices& choices, PadChooser pad) {
  CaseBuilder builder(choices);
  const Shape shape = choose_shape(choices, /*least_axes=*/1);
  builder.set("pad", pad(builder, choices, shape[choose_axis(builder, choices, "dim", shape)]));
  builder.set("grad_scale", choices.pick("grad_scale", {"none", "up", "down"}));
  return finish_with_x(builder, choices, shape);
}

/// x is [batch_size * seq, ...], and the pad applies to seq.
Problem second_dim_problem(Choices& choices, PadChooser pad) {
  CaseBuilder builder(choices);
  const Shape shape = choose_shape(choices, /*least_axes=*/1);
  const std::int64_t batch = choices.size("batch", {1, 2, 3});
  builder.set("batch_size", batch);
  builder.set("pad", pad(builder, choices, shape[0]));
  return finish_with_x(builder, choices,
                       shape.with(0, (batch * shape[0]) + (builder.injects("odd_batch") ? 1 : 0)));
}

}  // namespace

Problem any_tensor(Choices& choices) {
  CaseBuilder builder(choices);
  return finish_with_x(builder, choices, choose_shape(choices, /*least_axes=*/0));
}

Problem reduce_scatter(Choices& choices) {
  CaseBuilder builder(choices);
  return finish_with_x(
      builder, choices,
      choose_shape(choices, /*least_axes=*/0)
          .with_leading(builder.group_size() + (builder.injects("odd_parts") ? 1 : 0)));
}

Problem all_to_all(Choices& choices) {
  CaseBuilder builder(choices);
  const Shape shape = choose_shape(choices, /*least_axes=*/1);
  const int scatter = choose_axis(builder, choices, "scatter_dim", shape);
  const int gather = choose_axis(builder, choices, "gather_dim", shape);
  const std::int64_t pad = choose_split_pad(builder, choices, shape[scatter]);
  builder.set("scatter_pad", pad);
  // The two axes may be the same, so the gathered length is read from the shape after the split.
  const Shape sent = shape.with(scatter, (shape[scatter] + pad) / builder.group_size());
  builder.set("gather_pad", choose_gather_pad(builder, choices, sent[gather]));
  return finish_with_x(builder, choices, shape);
}

Problem split_sequence(Choices& choices) { return sequence_problem(choices, choose_split_pad); }
Problem gather_sequence(Choices& choices) { return sequence_problem(choices, choose_gather_pad); }
Problem split_from_second_dim(Choices& choices) {
  return second_dim_problem(choices, choose_split_pad);
}
Problem gather_from_second_dim(Choices& choices) {
  return second_dim_problem(choices, choose_gather_pad);
}

Problem with_grad_y(Generator generate_x, references::GroupReference reference, Choices& choices) {
  Problem problem = generate_x(choices);
  if (is_integer(problem.inputs.front().at("x").dtype()) ||
      !choices.pick("backward", {false, true, true}))
    return problem;
  try {
    const Answer forward =
        references::for_each_group(reference, {problem.parameters, problem.inputs});
    const TensorType y = forward.front().at("y").type;
    for (int rank = 0; rank < problem.world_size(); ++rank) {
      problem.inputs[rank].emplace("grad_y", choices.values("grad_y", rank, y));
    }
    return problem;
  } catch (const InputError&) {
    // An invalid problem has no y, and must be refused without grad_y.
    return problem;
  }
}

/// As in TorchRec, `key_splits` gives the number of keys that each rank owns. A key's stride is its
/// number of examples, and `lengths` gives each example's number of values.
Problem jagged_all_to_all(Choices& choices) {
  CaseBuilder builder(choices);
  const Array splits =
      choices.values("key_splits", /*rank=*/0, {DType::int64, {builder.group_size()}},
                     choices.pick("most_keys", {1.0, 3.0}));
  // The stagger interleaves the senders, and must divide the group size.
  std::int64_t stagger = choices.size("stagger", {1, 2, 3, 4, 8});
  while (builder.group_size() % stagger != 0 && !builder.injects("odd_stagger")) --stagger;
  builder.set("key_splits", splits.integers());
  builder.set("stagger", stagger);
  const std::int64_t keys = sum_of(splits);
  const std::int64_t usual_batch = choices.size("batch", {1, 3, 0});
  const DType value_type =
      choices.pick("value_type", {DType::int64, DType::int32, DType::bfloat16});

  for (int rank = 0; rank < builder.world_size(); ++rank) {
    Arrays& inputs = builder.problem().inputs[rank];
    const std::int64_t batch = choices.flag("uneven")
                                   ? choices.size("batch of " + std::to_string(rank), {0, 1, 4})
                                   : usual_batch;
    inputs.emplace("batch_size", Array::from_integers({DType::int64, {}}, std::vector{batch}));
    if (choices.flag("variable_stride")) {
      builder.add(rank, "stride_per_key", {DType::int64, {keys}}, /*scale=*/3);
    }
    const std::int64_t examples =
        inputs.contains("stride_per_key") ? sum_of(inputs.at("stride_per_key")) : keys * batch;
    builder.add(rank, "lengths",
                {choices.pick("length_type", {DType::int64, DType::int32}), {examples}},
                choices.pick("longest", {1.0, 4.0, 0.0}));
    const Shape values{sum_of(inputs.at("lengths")) +
                       (rank == 0 && builder.injects("spare_value") ? 1 : 0)};
    builder.add(rank, "values", {value_type, values}, kLargestInteger);
    if (choices.flag("weights")) builder.add(rank, "weights", {DType::float32, values});
  }
  return builder.problem();
}

}  // namespace twinrank::validate::generators
