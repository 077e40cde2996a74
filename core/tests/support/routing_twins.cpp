// The twins of the MoE routing operations. A twin is a naive scalar implementation that every back
// end must match bit for bit, so the order of each sum below is part of the contract.
// docs/arithmetic.md defines that order.
//
// A "choice" is one of a token's top_k experts, and has the flat index token x top_k + j.

#include <cstring>
#include <numeric>

#include "support/twin_steps.h"
#include "support/twins.h"

namespace twinrank::twin {
namespace {

using Indices = std::vector<std::int64_t>;

/// A stable argsort of [0, count).
template <typename Before>
Indices stable_order(std::int64_t count, const Before& before) {
  Indices order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, before);
  return order;
}

}  // namespace

Arrays route(const Array& logits, std::int64_t top_k) {
  const std::int64_t experts = logits.shape()[1];
  Values p = values_of(logits);
  Indices chosen;
  Values weights;
  for (std::int64_t token = 0; token < logits.shape()[0]; ++token) {
    const std::span<float> row = std::span(p).subspan(token * experts, experts);
    // Experts are sorted by logit, best first. A NaN comes first, and ties keep their order.
    const Indices order = stable_order(experts, [&](std::int64_t a, std::int64_t b) {
      return portable::outranks(row[a], row[b]);
    });
    // The softmax, in place. Its denominator is summed as a dot product with ones.
    const float max = row[order[0]];
    for (float& value : row) value = portable::exp(value - max);
    const float sum =
        portable_dot(experts, [&](std::int64_t e) { return std::pair(row[e], 1.0F); });
    for (float& value : row) value /= sum;
    for (const std::int64_t expert : std::span(order).first(top_k)) {
      chosen.push_back(expert);
      weights.push_back(row[expert]);
    }
  }
  const Shape choices{logits.shape()[0], top_k};
  return {{"probabilities", rounded_array(logits.type(), p)},
          {"experts", Array::from_integers({DType::int32, choices}, chosen)},
          {"weights", rounded_array({DType::float32, choices}, weights)}};
}

Array route_backward(const Arrays& routing, const Array& grad_weights) {
  const TensorType& type = routing.at("probabilities").type();
  const std::int64_t experts = type.shape[1];
  const std::int64_t top_k = grad_weights.shape()[1];
  const Values p = values_of(routing.at("probabilities"));
  // Scatters the weights' gradients to [tokens, experts]. Experts that were not chosen get 0.
  Values grad(p.size());
  for (std::int64_t choice = 0; choice < grad_weights.shape().elements(); ++choice) {
    grad[(choice / top_k * experts) + routing.at("experts").integer_at(choice)] +=
        static_cast<float>(grad_weights.number_at(choice));
  }
  // The softmax's backward pass is p[i] * (grad[i] - dot(p, grad)). The probabilities sum to 1, so
  // that equals p[i] * dot(p, grad[i] - grad), which is the form that the contract uses.
  Values out(p.size());
  for (std::int64_t i = 0; i < std::ssize(out); ++i) {
    const std::int64_t first = i / experts * experts;
    out[i] = p[i] * portable_dot(experts, [&](std::int64_t e) {
               return std::pair(p[first + e], grad[i] - grad[first + e]);
             });
  }
  return rounded_array(type, out);
}

Arrays place_by_key(const Array& keys, std::int64_t key_count) {
  const Indices key = keys.integers();
  const Indices order = stable_order(
      std::ssize(key), [&](std::int64_t a, std::int64_t b) { return key[a] < key[b]; });
  Indices positions(key.size());
  Indices counts(key_count);
  for (std::int64_t i = 0; i < std::ssize(key); ++i) {
    positions[order[i]] = i;
    ++counts[key[i]];
  }
  return {{"positions", Array::from_integers({DType::int64, keys.shape()}, positions)},
          {"counts", Array::from_integers({DType::int64, {key_count}}, counts)}};
}

Array dispatch(const Array& tokens, const Array& positions) {
  const std::int64_t row_bytes = tokens.shape()[1] * element_bytes(tokens.dtype());
  const std::int64_t choices = positions.shape().elements();
  return Array::build(
      {tokens.dtype(), {choices, tokens.shape()[1]}}, [&](std::span<std::byte> rows) {
        for (std::int64_t choice = 0; choice < choices; ++choice) {
          std::memcpy(&rows[positions.integer_at(choice) * row_bytes],
                      &tokens.bytes()[choice / positions.shape()[1] * row_bytes], row_bytes);
        }
      });
}

Array combine(const Array& rows, const Array& positions, const Array& weights) {
  const std::int64_t width = rows.shape()[1];
  const std::int64_t top_k = positions.shape()[1];
  const Values row = values_of(rows);
  const Values weight = values_of(weights);
  Values out(positions.shape()[0] * width);
  for (std::int64_t i = 0; i < std::ssize(out); ++i) {
    const std::int64_t token = i / width;
    out[i] = fma_chain(token * top_k, (token + 1) * top_k, [&](std::int64_t choice) {
      return std::pair(weight[choice], row[(positions.integer_at(choice) * width) + (i % width)]);
    });
  }
  return rounded_array({rows.dtype(), {positions.shape()[0], width}}, out);
}

Arrays combine_backward(const Array& grad_out, const Array& rows, const Array& positions,
                        const Array& weights) {
  const std::int64_t width = rows.shape()[1];
  const Values grad = values_of(grad_out);
  const Values row = values_of(rows);
  const Values weight = values_of(weights);
  Values grad_rows(row.size());
  Values grad_weights(weight.size());
  for (std::int64_t choice = 0; choice < std::ssize(weight); ++choice) {
    const std::int64_t token_start = choice / positions.shape()[1] * width;
    const std::int64_t row_start = positions.integer_at(choice) * width;
    for (std::int64_t d = 0; d < width; ++d) {
      grad_rows[row_start + d] = grad[token_start + d] * weight[choice];
    }
    grad_weights[choice] = portable_dot(width, [&](std::int64_t d) {
      return std::pair(grad[token_start + d], row[row_start + d]);
    });
  }
  return {{"rows", rounded_array(rows.type(), grad_rows)},
          {"weights", rounded_array(weights.type(), grad_weights)}};
}

}  // namespace twinrank::twin
