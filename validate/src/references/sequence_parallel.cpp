// Built from two moves, each element by element: take a part of an axis, and join parts along one.

#include <functional>

#include "references/references.h"

namespace twinrank::validate::references {
namespace {

using Tensors = std::vector<Expected>;

Tensors all_of(Inputs inputs, const char* name) {
  Tensors tensors;
  for (const Arrays& rank : inputs) tensors.push_back(unchanged(rank.at(name)));
  return tensors;
}

/// Applies `forward` to x, and `backward` to grad_y where that is given.
Answer both_ways(Inputs inputs, const std::function<Tensors(Tensors)>& forward,
                 const std::function<Tensors(Tensors)>& backward) {
  Answer answer(inputs.size());
  const auto add = [&](const char* name, const Tensors& results) {
    for (std::size_t rank = 0; rank < answer.size(); ++rank) {
      answer[rank].emplace(name, results[rank]);
    }
  };
  add("y", forward(all_of(inputs, "x")));
  if (inputs.front().contains("grad_y")) add("grad_x", backward(all_of(inputs, "grad_y")));
  return answer;
}

/// A tensor whose place p along an axis is `source(p)`: a tensor and a place in it, or zeros past
/// its end.
template <typename Source>
Expected along(const Expected& like, std::int64_t axis, std::int64_t size, const Source& source) {
  const Shape& shape = like.type.shape;
  const int front = shape.from_front(static_cast<int>(axis));
  const std::int64_t inner = shape.elements_between(front + 1, shape.axes());
  Expected out = zeros({like.type.dtype, shape.with(front, size)});
  out.may_round = like.may_round;
  if (like.variances.empty()) out.variances = {};
  for (std::int64_t i = 0; i < std::ssize(out.values); ++i) {
    const auto [from, place] = source(i / inner % size);
    if (place < shape[front]) {
      set_element(
          out, i,
          element_of(*from, (((i / inner / size * shape[front]) + place) * inner) + (i % inner)));
    }
  }
  return out;
}

std::int64_t size_along(const Expected& x, std::int64_t axis) {
  return x.type.shape[static_cast<int>(axis)];
}

Expected part_of(const Expected& x, std::int64_t axis, std::int64_t pad, std::int64_t part,
                 std::int64_t parts) {
  require((size_along(x, axis) + pad) % parts == 0, "the padded axis does not divide");
  const std::int64_t size = (size_along(x, axis) + pad) / parts;
  return along(x, axis, size,
               [&](std::int64_t place) { return std::pair(&x, (part * size) + place); });
}

Expected joined(const Tensors& parts, std::int64_t axis, std::int64_t pad) {
  const std::int64_t size = size_along(parts.front(), axis);
  require(pad <= size * std::ssize(parts), "the pad is longer than the axis");
  return along(parts.front(), axis, (size * std::ssize(parts)) - pad,
               [&](std::int64_t place) { return std::pair(&parts[place / size], place % size); });
}

Tensors reshaped(Tensors tensors, const Shape& shape) {
  for (Expected& x : tensors) x.type.shape = shape;
  return tensors;
}

Tensors split(Tensors x, std::int64_t axis, std::int64_t pad) {
  for (std::int64_t rank = 0; rank < std::ssize(x); ++rank) {
    x[rank] = part_of(x[rank], axis, x.size() > 1 ? pad : 0, rank, std::ssize(x));
  }
  return x;
}

Tensors gather(const Tensors& x, std::int64_t axis, std::int64_t pad) {
  return {x.size(), joined(x, axis, x.size() > 1 ? pad : 0)};
}

Tensors scaled(Tensors x, std::string_view direction, const Question& question) {
  if (direction == "none") return x;
  const auto ranks = static_cast<double>(x.size());
  const Precision precision = question.precision_of("grad_y");
  // The factor may be rounded too, and then so is every element in the same way.
  const Roundoff roundoff = precision.step(Rounding::Place::layers) * 2;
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

Tensors summed(const Tensors& x, const Question& question) {
  const Precision precision = question.precision_of("x");
  // Float32 tensors may travel in a narrower type.
  const Roundoff sent = precision.narrow_type() == x.front().type.dtype
                            ? Roundoff{}
                            : Roundoff::of(precision.narrow_type());
  Expected total = zeros(x.front().type);
  total.may_round = !is_integer(total.type.dtype);
  for (std::int64_t i = 0; i < std::ssize(total.values); ++i) {
    SumOverRanks sum;
    for (const Expected& term : x) sum.add(sent({term.values[i]}), precision);
    set_element(total, i, sum.result(precision));
  }
  if (!total.may_round) total.variances = {};
  return {x.size(), total};
}

Tensors stacked(const Tensors& x) {
  return gather(reshaped(x, x.front().type.shape.with_leading(1)), 0, 0);
}

Tensors scattered_sum(const Tensors& x, const Question& question) {
  require(size_along(x.front(), 0) == std::ssize(x), "the first axis is not the group's size");
  return reshaped(split(summed(x, question), 0, 0), x.front().type.shape.without_leading());
}

Tensors exchanged(const Tensors& x, const Parameters& parameters, const std::string& cut,
                  const std::string& join) {
  Tensors y;
  for (std::int64_t rank = 0; rank < std::ssize(x); ++rank) {
    Tensors parts;
    for (const Expected& sent : x) {
      parts.push_back(part_of(sent, parameters.integer(cut + "_dim"),
                              parameters.integer(cut + "_pad"), rank, std::ssize(x)));
    }
    y.push_back(
        joined(parts, parameters.integer(join + "_dim"), parameters.integer(join + "_pad")));
  }
  return y;
}

template <typename Move>
Tensors in_second_dim(const Tensors& x, const Parameters& parameters, const Move& move) {
  const Shape& shape = x.front().type.shape;
  const std::int64_t batch = parameters.integer("batch_size");
  require(shape[0] % batch == 0, "batch_size does not divide the first axis");
  const Tensors y = move(reshaped(x, shape.with(0, shape[0] / batch).with_leading(batch)), 1,
                         parameters.integer("pad"));
  return reshaped(y, shape.with(0, batch * size_along(y.front(), 1)));
}

template <typename Forward, typename Backward>
Answer sequence_pair(const Question& question, const Forward& forward, const Backward& backward) {
  const Parameters& p = question.parameters;
  return both_ways(
      question.inputs,
      [&](const Tensors& x) { return forward(x, p.integer("dim"), p.integer("pad")); },
      [&](const Tensors& grad) {
        return backward(scaled(grad, p.text("grad_scale"), question), p.integer("dim"),
                        p.integer("pad"));
      });
}

template <typename Forward, typename Backward>
Answer second_dim_pair(const Question& question, const Forward& forward, const Backward& backward,
                       std::string_view direction) {
  return both_ways(
      question.inputs,
      [&](const Tensors& x) { return in_second_dim(x, question.parameters, forward); },
      [&](const Tensors& grad) {
        return in_second_dim(scaled(grad, direction, question), question.parameters, backward);
      });
}

}  // namespace

Answer shard_parameters(const Question& question) {
  const std::int64_t size = question.inputs.front().at("x").shape().elements();
  std::int64_t pad = 0;
  while ((size + pad) % std::ssize(question.inputs) != 0) ++pad;
  return both_ways(
      question.inputs, [&](const Tensors& x) { return split(reshaped(x, {size}), 0, pad); },
      nullptr);
}

Answer all_gather(const Question& question) {
  return both_ways(question.inputs, stacked,
                   [&](const Tensors& grad) { return scattered_sum(grad, question); });
}

Answer reduce_scatter(const Question& question) {
  return both_ways(
      question.inputs, [&](const Tensors& x) { return scattered_sum(x, question); }, stacked);
}

Answer all_reduce(const Question& question) {
  const auto sum = [&](const Tensors& x) { return summed(x, question); };
  return both_ways(question.inputs, sum, sum);
}

Answer all_to_all(const Question& question) {
  const Parameters& p = question.parameters;
  return both_ways(
      question.inputs, [&](const Tensors& x) { return exchanged(x, p, "scatter", "gather"); },
      [&](const Tensors& grad) { return exchanged(grad, p, "gather", "scatter"); });
}

Answer split_sequence(const Question& question) { return sequence_pair(question, split, gather); }

Answer gather_sequence(const Question& question) { return sequence_pair(question, gather, split); }

Answer split_from_second_dim(const Question& question) {
  return second_dim_pair(question, split, gather, "down");
}

Answer gather_from_second_dim(const Question& question) {
  return second_dim_pair(question, gather, split, "up");
}

}  // namespace twinrank::validate::references
