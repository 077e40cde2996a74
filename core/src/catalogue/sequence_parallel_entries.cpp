// The catalogue entries that only move, sum or scale one tensor: plain collectives, and the
// conversions between shardings that sequence parallelism uses.

#include "algorithms/sequence_parallel_shapes.h"
#include "entries.h"
#include "mapping.h"
#include "twinrank/core/algorithms/sequence_parallel.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank::entries {
namespace {

using internal::refuse;

/// The axis of `x` that the parameter `name` selects.
int axis_of(const Shape& x, const Parameters& parameters, const char* name) {
  const std::int64_t axis = parameters.integer(name);
  if (!x.has_axis(axis)) {
    refuse("parameter '{0}' is {1}, and x has only {2} axes; count '{0}' from 0, or back from -1",
           name, axis, x.axes());
  }
  return static_cast<int>(axis);
}

/// The all-to-all's axes and pads: which axis is split among the ranks, and which is gathered.
Reshard reshard_of(const Shape& x, const Parameters& parameters) {
  return {axis_of(x, parameters, "scatter_dim"), axis_of(x, parameters, "gather_dim"),
          parameters.integer("scatter_pad"), parameters.integer("gather_pad")};
}

/// Applies `grad_scale`: "up" multiplies by the group's size, and "down" divides by that size.
Tensor scaled(const Tensor& grad, const Group& group, std::string_view direction) {
  if (direction == "none" || group.size() == 1) return grad;
  const auto ranks = static_cast<float>(group.size());
  return direction == "up" ? multiply(grad, ranks) : divide(grad, ranks);
}

Tensor split(const Group& group, const Parameters& parameters, const Tensor& x) {
  return split_sequence(group, x, axis_of(x.shape(), parameters, "dim"), parameters.integer("pad"));
}

Tensor gather(const Group& group, const Parameters& parameters, const Tensor& x) {
  return gather_sequence(group, x, axis_of(x.shape(), parameters, "dim"),
                         parameters.integer("pad"));
}

/// Views the shape [batch_size x tokens, ...] as [batch_size, tokens, product of the other axes].
Shape by_batch(const Shape& x, const Parameters& parameters) {
  const std::int64_t batch = parameters.integer("batch_size");
  if (x[0] % batch != 0) {
    refuse(
        "parameter 'batch_size' is {}, which does not divide the first axis of x; use a divisor of "
        "{}",
        batch, x[0]);
  }
  return {batch, x[0] / batch, x.without_leading().elements()};
}

/// The output shape of `along_second_dim`.
template <auto kShapeAlongAxis>
Shape second_dim_shape(const Shape& x, int ranks, const Parameters& parameters) {
  const Shape y =
      kShapeAlongAxis(by_batch(x, parameters), ranks, /*axis=*/1, parameters.integer("pad"));
  return x.with(0, y[0] * y[1]);
}

/// Splits or gathers along the token axis of `by_batch`, and merges the first two axes again.
template <auto kAlongAxis>
Tensor along_second_dim(const Group& group, const Parameters& parameters, const Tensor& x) {
  const Tensor y = kAlongAxis(group, reshape(x, by_batch(x.shape(), parameters)), /*axis=*/1,
                              parameters.integer("pad"));
  return reshape(y, x.shape().with(0, y.dim(0) * y.dim(1)));
}

Option axis_option(const char* name, const char* help, std::int64_t fallback) {
  return {name, Option::Kind::integer, help, fallback};
}

Option pad_option(const char* name = "pad") {
  return count_option(name, "zeros appended to the unsharded axis, so that it divides evenly",
                      /*fallback=*/0, /*minimum=*/0);
}

std::vector<Option> sequence_options() {
  return {
      axis_option("dim", "the sequence axis; a negative axis counts from the end", /*fallback=*/1),
      pad_option(),
      choice_option("grad_scale",
                    "multiplies (up) or divides (down) the gradient by the group's size",
                    {"none", "up", "down"})};
}

std::vector<Option> second_dim_options() {
  return {
      count_option("batch_size", "sequences laid end to end along the first axis", /*fallback=*/1),
      pad_option()};
}

/// The plain collectives, and shard-parameters, where "parameters" means a model's weights.
std::vector<Mapping> collectives() {
  const Mapping::Pass all_gather = [](const Group& group, const Parameters&, const Tensor& x) {
    return group.all_gather(x);
  };
  const Mapping::Pass reduce_scatter = [](const Group& group, const Parameters&, const Tensor& x) {
    return group.reduce_scatter(x);
  };
  const Mapping::Pass all_reduce = [](const Group& group, const Parameters&, const Tensor& x) {
    return group.all_reduce(x);
  };
  return {{.name = "shard-parameters",
           .summary = "This rank's shard of x, flattened and padded",
           .output_shape =
               [](const Shape& x, int ranks, const Parameters&) {
                 return Shape{(x.elements() + pad_for(x.elements(), ranks)) / ranks};
               },
           .forward = [](const Group& group, const Parameters&,
                         const Tensor& x) { return shard_parameters(group, x); },
           .backward = nullptr,
           .input = Mapping::Input::replicated},
          {.name = "all-gather",
           .summary = "Every rank's x, along a new first axis",
           .output_shape = [](const Shape& x, int ranks,
                              const Parameters&) { return x.with_leading(ranks); },
           .forward = all_gather,
           .backward = reduce_scatter},
          {.name = "reduce-scatter",
           .summary = "The sum over the ranks of x[this rank]",
           .output_shape =
               [](const Shape& x, int ranks, const Parameters&) {
                 if (x[0] != ranks) {
                   refuse("the first axis of x must have the group's size, {}; reshape x", ranks);
                 }
                 return x.without_leading();
               },
           .forward = reduce_scatter,
           .backward = all_gather,
           .input = Mapping::Input::summed},
          {.name = "all-reduce",
           .summary = "The sum of x over the ranks",
           .output_shape = [](const Shape& x, int, const Parameters&) { return x; },
           .forward = all_reduce,
           .backward = all_reduce,
           .input = Mapping::Input::summed}};
}

/// The conversions between shardings. Each backward pass is the opposite conversion. "second-dim"
/// is the token axis, once x of [batch_size x tokens, ...] is viewed as [batch_size, tokens, ...].
std::vector<Mapping> reshardings() {
  return {{.name = "all-to-all",
           .summary = "Splits one axis of x among the ranks, and gathers another axis",
           .parameters = {axis_option("scatter_dim", "the axis that is split", /*fallback=*/2),
                          axis_option("gather_dim", "the axis that is gathered", /*fallback=*/1),
                          pad_option("scatter_pad"), pad_option("gather_pad")},
           .output_shape =
               [](const Shape& x, int ranks, const Parameters& p) {
                 return reshard_shape(x, ranks, reshard_of(x, p));
               },
           .forward = [](const Group& group, const Parameters& p,
                         const Tensor& x) { return reshard(group, x, reshard_of(x.shape(), p)); },
           .backward =
               [](const Group& group, const Parameters& p, const Tensor& grad) {
                 return reshard(group, grad, reshard_of(grad.shape(), p).inverse());
               }},
          {.name = "split-sequence",
           .summary = "This rank's shard of one axis of x",
           .parameters = sequence_options(),
           .output_shape =
               [](const Shape& x, int ranks, const Parameters& p) {
                 return split_sequence_shape(x, ranks, axis_of(x, p, "dim"), p.integer("pad"));
               },
           .forward = split,
           .backward =
               [](const Group& group, const Parameters& p, const Tensor& grad) {
                 return gather(group, p, scaled(grad, group, p.text("grad_scale")));
               },
           .input = Mapping::Input::replicated},
          {.name = "gather-sequence",
           .summary = "Concatenates the ranks' x along one axis",
           .parameters = sequence_options(),
           .output_shape =
               [](const Shape& x, int ranks, const Parameters& p) {
                 return gather_sequence_shape(x, ranks, axis_of(x, p, "dim"), p.integer("pad"));
               },
           .forward = gather,
           .backward =
               [](const Group& group, const Parameters& p, const Tensor& grad) {
                 return scaled(split(group, p, grad), group, p.text("grad_scale"));
               }},
          {.name = "split-from-second-dim",
           .summary = "split-sequence, where the first axis is batch x sequence",
           .parameters = second_dim_options(),
           .output_shape = second_dim_shape<split_sequence_shape>,
           .forward = along_second_dim<split_sequence>,
           .backward =
               [](const Group& group, const Parameters& p, const Tensor& grad) {
                 return along_second_dim<gather_sequence>(group, p, scaled(grad, group, "down"));
               },
           .input = Mapping::Input::replicated},
          {.name = "gather-from-second-dim",
           .summary = "gather-sequence, where the first axis is batch x sequence",
           .parameters = second_dim_options(),
           .output_shape = second_dim_shape<gather_sequence_shape>,
           .forward = along_second_dim<gather_sequence>,
           .backward = [](const Group& group, const Parameters& p, const Tensor& grad) {
             return scaled(along_second_dim<split_sequence>(group, p, grad), group, "up");
           }}};
}

}  // namespace

std::vector<Algorithm> sequence_parallel() {
  std::vector<Algorithm> algorithms;
  for (const std::vector<Mapping>& family : {collectives(), reshardings()}) {
    for (const Mapping& mapping : family) algorithms.push_back(to_algorithm(mapping));
  }
  return algorithms;
}

}  // namespace twinrank::entries
