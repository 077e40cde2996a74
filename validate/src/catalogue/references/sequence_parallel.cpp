// The float64 references for the collectives of sequence parallelism. All the data movement is
// built from two element-by-element functions, `pad_and_chunk` and `concatenate`. A tensor that is
// only moved must be exact. One that is summed or scaled gets the variances of its rounding errors.

#include <functional>

#include "catalogue/references/references.h"

namespace twinrank::validate::references {
namespace {

/// One tensor on each rank of a group.
using PerRank = std::vector<Expected>;

PerRank input_on_each_rank(RankTensors inputs, const char* name) {
  PerRank tensors;
  for (const Arrays& rank : inputs) tensors.push_back(exact_copy(rank.at(name)));
  return tensors;
}

/// Applies `forward` to x, and `backward` to grad_y if the inputs include grad_y.
Answer forward_and_backward(RankTensors inputs, const std::function<PerRank(PerRank)>& forward,
                            const std::function<PerRank(PerRank)>& backward) {
  Answer answer(inputs.size());
  const auto add = [&](const char* name, const PerRank& results) {
    for (std::size_t rank = 0; rank < answer.size(); ++rank) {
      answer[rank].emplace(name, results[rank]);
    }
  };
  add("y", forward(input_on_each_rank(inputs, "x")));
  if (inputs.front().contains("grad_y"))
    add("grad_x", backward(input_on_each_rank(inputs, "grad_y")));
  return answer;
}

/// Builds a tensor shaped as `like`, but with `size` positions along `axis`. `source(p)` gives the
/// tensor and the position to copy to position p. A position past the source's end gives zeros.
template <typename Source>
Expected select_along(const Expected& like, std::int64_t axis, std::int64_t size,
                      const Source& source) {
  const Shape& shape = like.type.shape;
  const int axis_index = shape.from_front(static_cast<int>(axis));
  const std::int64_t inner = shape.elements_between(axis_index + 1, shape.axes());
  Expected out = zeros({like.type.dtype, shape.with(axis_index, size)});
  out.may_round = like.may_round;
  if (like.variances.empty()) out.variances = {};
  for (std::int64_t i = 0; i < std::ssize(out.values); ++i) {
    // Both tensors are viewed as [outer, position, inner].
    const std::int64_t outer = i / inner / size;
    const auto [from, position] = source(i / inner % size);
    if (position < shape[axis_index]) {
      const std::int64_t source_index =
          (((outer * shape[axis_index]) + position) * inner) + (i % inner);
      set_element(out, i, element_of(*from, source_index));
    }
  }
  return out;
}

std::int64_t size_along(const Expected& x, std::int64_t axis) {
  return x.type.shape[static_cast<int>(axis)];
}

/// Appends `pad` zeros to the axis, cuts it into `parts` equal chunks, and returns chunk `part`.
Expected pad_and_chunk(const Expected& x, std::int64_t axis, std::int64_t pad, std::int64_t part,
                       std::int64_t parts) {
  require((size_along(x, axis) + pad) % parts == 0,
          "the group size does not divide the padded axis");
  const std::int64_t size = (size_along(x, axis) + pad) / parts;
  return select_along(x, axis, size, [&](std::int64_t position) {
    return std::pair(&x, (part * size) + position);
  });
}

/// Concatenates equal parts along the axis, and drops the last `pad` positions.
Expected concatenate(const PerRank& parts, std::int64_t axis, std::int64_t pad) {
  const std::int64_t size = size_along(parts.front(), axis);
  require(pad <= size * std::ssize(parts), "the pad is longer than the axis");
  return select_along(
      parts.front(), axis, (size * std::ssize(parts)) - pad,
      [&](std::int64_t position) { return std::pair(&parts[position / size], position % size); });
}

PerRank reshaped(PerRank tensors, const Shape& shape) {
  for (Expected& x : tensors) x.type.shape = shape;
  return tensors;
}

/// Each rank keeps its own chunk. In `split` and `gather`, a group of one rank ignores the pad.
PerRank split(PerRank x, std::int64_t axis, std::int64_t pad) {
  for (std::int64_t rank = 0; rank < std::ssize(x); ++rank) {
    x[rank] = pad_and_chunk(x[rank], axis, x.size() > 1 ? pad : 0, rank, std::ssize(x));
  }
  return x;
}

/// Every rank gets its own copy of the concatenated shards.
PerRank gather(const PerRank& x, std::int64_t axis, std::int64_t pad) {
  return {x.size(), concatenate(x, axis, x.size() > 1 ? pad : 0)};
}

/// Applies `grad_scale`: "up" multiplies by the group size, and "down" divides by the group size.
PerRank scaled(PerRank x, std::string_view direction, const Request& request) {
  if (direction == "none") return x;
  const auto ranks = static_cast<double>(x.size());
  const Precision precision = request.precision_of("grad_y");
  // There are two roundings: that of the factor, such as 1/3, and that of the result.
  const Roundoff roundoff = precision.float32_then(Rounding::Place::layers) * 2;
  for (Expected& tensor : x) {
    tensor.may_round = true;
    tensor.variances.resize(tensor.values.size());
    for (std::int64_t i = 0; i < std::ssize(tensor.values); ++i) {
      const double value = tensor.values[i];
      set_element(tensor, i, roundoff({direction == "up" ? value * ranks : value / ranks}));
    }
  }
  return x;
}

/// The sum over ranks, of which each rank gets all, or if `scatters`, its own consecutive part.
/// `output` names the result among the outputs under test.
PerRank summed(const PerRank& x, const Request& request, const char* output, bool scatters) {
  const Precision precision = request.precision_of("x");
  const TensorType& type = x.front().type;
  // Under autocast, float32 tensors may be sent in the narrow type.
  const Roundoff sent =
      precision.narrow_type() == type.dtype ? Roundoff{} : Roundoff::of(precision.narrow_type());
  Expected total = zeros({type.dtype, scatters ? type.shape.without_leading() : type.shape});
  total.may_round = !is_integer(type.dtype);
  if (!total.may_round) total.variances = {};
  const std::int64_t size = std::ssize(total.values);
  std::vector<const Array*> claimed(x.size());
  for (std::size_t rank = 0; total.may_round && rank < request.claimed.size(); ++rank) {
    if (request.claimed[rank].contains(output)) claimed[rank] = &request.claimed[rank].at(output);
  }
  PerRank totals(x.size(), total);
  for (std::int64_t i = 0; i < type.shape.elements(); ++i) {
    SumOverRanks sum;
    for (const Expected& term : x) sum.add(sent({term.values[i]}), precision);
    const Noisy for_any_claim = sum.result(precision);
    const std::int64_t first = scatters ? i / size : 0;
    for (std::int64_t rank = first; rank < (scatters ? first + 1 : std::ssize(x)); ++rank) {
      const Array* claim = claimed[rank];
      set_element(totals[rank], i % size,
                  claim == nullptr
                      ? for_any_claim
                      : sum.result_for(claim->number_at(i % size), claim->dtype(), precision));
    }
  }
  return totals;
}

PerRank all_gathered(const PerRank& x) {
  return gather(reshaped(x, x.front().type.shape.with_leading(1)), /*axis=*/0, /*pad=*/0);
}

PerRank reduce_scattered(const PerRank& x, const Request& request, const char* output) {
  require(size_along(x.front(), 0) == std::ssize(x), "the first axis is not the group's size");
  return summed(x, request, output, /*scatters=*/true);
}

/// `split_side` and `gather_side` are "scatter" and "gather", the prefixes of the parameters to
/// use. The backward pass swaps them.
PerRank exchanged_all_to_all(const PerRank& x, const Parameters& parameters,
                             const std::string& split_side, const std::string& gather_side) {
  PerRank y;
  for (std::int64_t rank = 0; rank < std::ssize(x); ++rank) {
    PerRank parts;
    for (const Expected& sent : x) {
      parts.push_back(pad_and_chunk(sent, parameters.integer(split_side + "_dim"),
                                    parameters.integer(split_side + "_pad"), rank, std::ssize(x)));
    }
    y.push_back(concatenate(parts, parameters.integer(gather_side + "_dim"),
                            parameters.integer(gather_side + "_pad")));
  }
  return y;
}

/// Views x, [batch_size * seq, ...], as [batch_size, seq, ...], and applies `collective` along seq.
template <typename Collective>
PerRank in_second_dim(const PerRank& x, const Parameters& parameters,
                      const Collective& collective) {
  const Shape& shape = x.front().type.shape;
  const std::int64_t batch = parameters.integer("batch_size");
  require(shape[0] % batch == 0, "batch_size does not divide the first axis");
  const PerRank y = collective(reshaped(x, shape.with(0, shape[0] / batch).with_leading(batch)),
                               /*axis=*/1, parameters.integer("pad"));
  return reshaped(y, shape.with(0, batch * size_along(y.front(), 1)));
}

template <typename Forward, typename Backward>
Answer sequence_reference(const Request& request, const Forward& forward,
                          const Backward& backward) {
  const Parameters& p = request.parameters;
  return forward_and_backward(
      request.inputs,
      [&](const PerRank& x) { return forward(x, p.integer("dim"), p.integer("pad")); },
      [&](const PerRank& grad) {
        return backward(scaled(grad, p.text("grad_scale"), request), p.integer("dim"),
                        p.integer("pad"));
      });
}

/// These algorithms have no `grad_scale` parameter, so `direction` fixes how gradients are scaled.
template <typename Forward, typename Backward>
Answer second_dim_reference(const Request& request, const Forward& forward,
                            const Backward& backward, std::string_view direction) {
  return forward_and_backward(
      request.inputs,
      [&](const PerRank& x) { return in_second_dim(x, request.parameters, forward); },
      [&](const PerRank& grad) {
        return in_second_dim(scaled(grad, direction, request), request.parameters, backward);
      });
}

}  // namespace

Answer shard_parameters(const Request& request) {
  const std::int64_t size = request.inputs.front().at("x").shape().elements();
  std::int64_t pad = 0;
  while ((size + pad) % std::ssize(request.inputs) != 0) ++pad;
  return forward_and_backward(
      request.inputs, [&](const PerRank& x) { return split(reshaped(x, {size}), /*axis=*/0, pad); },
      /*backward=*/nullptr);
}

Answer all_gather(const Request& request) {
  return forward_and_backward(request.inputs, all_gathered, [&](const PerRank& grad) {
    return reduce_scattered(grad, request, "grad_x");
  });
}

Answer reduce_scatter(const Request& request) {
  return forward_and_backward(
      request.inputs, [&](const PerRank& x) { return reduce_scattered(x, request, "y"); },
      all_gathered);
}

Answer all_reduce(const Request& request) {
  return forward_and_backward(
      request.inputs, [&](const PerRank& x) { return summed(x, request, "y", /*scatters=*/false); },
      [&](const PerRank& grad) { return summed(grad, request, "grad_x", /*scatters=*/false); });
}

Answer all_to_all(const Request& request) {
  const Parameters& p = request.parameters;
  return forward_and_backward(
      request.inputs,
      [&](const PerRank& x) { return exchanged_all_to_all(x, p, "scatter", "gather"); },
      [&](const PerRank& grad) { return exchanged_all_to_all(grad, p, "gather", "scatter"); });
}

Answer split_sequence(const Request& request) { return sequence_reference(request, split, gather); }

Answer gather_sequence(const Request& request) {
  return sequence_reference(request, gather, split);
}

Answer split_from_second_dim(const Request& request) {
  return second_dim_reference(request, split, gather, "down");
}

Answer gather_from_second_dim(const Request& request) {
  return second_dim_reference(request, gather, split, "up");
}

}  // namespace twinrank::validate::references
