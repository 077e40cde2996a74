// Problems for the algorithms that only move and sum.

#include <numeric>

#include "draws/draws.h"

namespace twinrank::validate::draws {
namespace {

constexpr double kIntegerSpread = 1e6;

std::int64_t sum_of(const Array& counts) {
  const std::vector<std::int64_t> values = counts.integers();
  return std::reduce(values.begin(), values.end());
}

Shape draw_shape(Choices& choices, std::int64_t least_axes) {
  std::vector<std::int64_t> sizes(least_axes + choices.below("axes", 4 - least_axes));
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    sizes[axis] = choices.size("size " + std::to_string(axis), {1, 1, 2, 2, 3, 3, 5, 11, 0});
  }
  return Shape(sizes);
}

/// Counted from either end.
int draw_axis(Draft& draft, Choices& choices, const std::string& name, const Shape& shape) {
  const auto axis = static_cast<int>(choices.below(name, shape.axes()) -
                                     (choices.flag(name + " from the end") ? shape.axes() : 0));
  draft.set(name, axis);
  return axis;
}

/// Sometimes a whole round more than is needed.
std::int64_t pad_to_divide(Draft& draft, Choices& choices, std::int64_t size) {
  std::int64_t pad = choices.size("spare_pad", {0, 0, draft.ranks()});
  while ((size + pad) % draft.ranks() != 0) ++pad;
  return pad + (draft.spoils("odd_pad") ? 1 : 0);
}

std::int64_t pad_to_drop(Draft& draft, Choices& choices, std::int64_t size) {
  const std::int64_t whole = size * draft.ranks();
  return draft.spoils("long_pad") ? whole + 1 : choices.below("dropped", whole + 1);
}

Problem with_x(Draft& draft, Choices& choices, const Shape& shape) {
  const DType dtype =
      choices.pick("integers", {false, false, false, true}) ? DType::int32 : choices.float_type();
  draft.add_to_all("x", {dtype, shape}, is_integer(dtype) ? kIntegerSpread : 1);
  return draft.problem();
}

using PadChoice = std::int64_t (*)(Draft&, Choices&, std::int64_t);

Problem along_an_axis(Choices& choices, PadChoice pad) {
  Draft draft(choices);
  const Shape shape = draw_shape(choices, 1);
  draft.set("pad", pad(draft, choices, shape[draw_axis(draft, choices, "dim", shape)]));
  draft.set("grad_scale", choices.pick("grad_scale", {"none", "up", "down"}));
  return with_x(draft, choices, shape);
}

Problem along_the_second_dim(Choices& choices, PadChoice pad) {
  Draft draft(choices);
  const Shape shape = draw_shape(choices, 1);
  const std::int64_t batch = choices.size("batch", {1, 2, 3});
  draft.set("batch_size", batch);
  draft.set("pad", pad(draft, choices, shape[0]));
  return with_x(draft, choices,
                shape.with(0, (batch * shape[0]) + (draft.spoils("odd_batch") ? 1 : 0)));
}

}  // namespace

Problem any_tensor(Choices& choices) {
  Draft draft(choices);
  return with_x(draft, choices, draw_shape(choices, 0));
}

Problem reduce_scatter(Choices& choices) {
  Draft draft(choices);
  return with_x(
      draft, choices,
      draw_shape(choices, 0).with_leading(draft.ranks() + (draft.spoils("odd_parts") ? 1 : 0)));
}

Problem all_to_all(Choices& choices) {
  Draft draft(choices);
  const Shape shape = draw_shape(choices, 1);
  const int scatter = draw_axis(draft, choices, "scatter_dim", shape);
  const int gather = draw_axis(draft, choices, "gather_dim", shape);
  const std::int64_t pad = pad_to_divide(draft, choices, shape[scatter]);
  draft.set("scatter_pad", pad);
  draft.set("gather_pad",
            pad_to_drop(draft, choices,
                        shape.with(scatter, (shape[scatter] + pad) / draft.ranks())[gather]));
  return with_x(draft, choices, shape);
}

Problem split_sequence(Choices& choices) { return along_an_axis(choices, pad_to_divide); }
Problem gather_sequence(Choices& choices) { return along_an_axis(choices, pad_to_drop); }
Problem split_from_second_dim(Choices& choices) {
  return along_the_second_dim(choices, pad_to_divide);
}
Problem gather_from_second_dim(Choices& choices) {
  return along_the_second_dim(choices, pad_to_drop);
}

Problem with_grad_y(Problem (*draw)(Choices&), const Reference& reference, Choices& choices) {
  Problem problem = draw(choices);
  if (is_integer(problem.inputs.front().at("x").dtype()) ||
      !choices.pick("backward", {false, true, true}))
    return problem;
  try {
    const TensorType y = reference(problem).front().at("y").type;
    for (int rank = 0; rank < problem.world_size(); ++rank) {
      problem.inputs[rank].emplace("grad_y", choices.values("grad_y", rank, y));
    }
    return problem;
  } catch (const InputError&) {
    // A flawed problem has no y, and must be refused as it is.
    return problem;
  }
}

Problem jagged_all_to_all(Choices& choices) {
  Draft draft(choices);
  const Array splits = choices.values("key_splits", 0, {DType::int64, {draft.ranks()}},
                                      choices.pick("most_keys", {1.0, 3.0}));
  std::int64_t stagger = choices.size("stagger", {1, 2, 3, 4, 8});
  while (draft.ranks() % stagger != 0 && !draft.spoils("odd_stagger")) --stagger;
  draft.set("key_splits", splits.integers());
  draft.set("stagger", stagger);
  const std::int64_t keys = sum_of(splits);
  const std::int64_t usual_batch = choices.size("batch", {1, 3, 0});
  const DType value_type =
      choices.pick("value_type", {DType::int64, DType::int32, DType::bfloat16});

  for (int rank = 0; rank < draft.world_size(); ++rank) {
    Arrays& inputs = draft.problem().inputs[rank];
    const std::int64_t batch = choices.flag("uneven")
                                   ? choices.size("batch of " + std::to_string(rank), {0, 1, 4})
                                   : usual_batch;
    inputs.emplace("batch_size", Array::from_integers({DType::int64, {}}, std::vector{batch}));
    if (choices.flag("variable_stride")) {
      draft.add(rank, "stride_per_key", {DType::int64, {keys}}, 3);
    }
    const std::int64_t examples =
        inputs.contains("stride_per_key") ? sum_of(inputs.at("stride_per_key")) : keys * batch;
    draft.add(rank, "lengths",
              {choices.pick("length_type", {DType::int64, DType::int32}), {examples}},
              choices.pick("longest", {1.0, 4.0, 0.0}));
    const Shape values{sum_of(inputs.at("lengths")) +
                       (rank == 0 && draft.spoils("spare_value") ? 1 : 0)};
    draft.add(rank, "values", {value_type, values}, kIntegerSpread);
    if (choices.flag("weights")) draft.add(rank, "weights", {DType::float32, values});
  }
  return draft.problem();
}

}  // namespace twinrank::validate::draws
