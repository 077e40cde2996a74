// The twins of the MoE routing operations. A twin is a naive scalar implementation that every back
// end must match bit for bit, so the order of each sum below is part of the contract.
// docs/arithmetic.md defines that order.
//
// A "choice" is one of a token's top_k experts, and has the flat index token x top_k + j.

#include <cstring>
#include <numeric>
#include <set>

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

/// The indices of the keys, best first. A NaN comes first, and ties keep their order.
Indices ranking(const Values& keys) {
  return stable_order(std::ssize(keys), [&](std::int64_t a, std::int64_t b) {
    return portable::outranks(keys[a], keys[b]);
  });
}

Values scores_of(Values row, bool sigmoid) {
  if (sigmoid) {
    for (float& value : row) value = 1 / (1 + portable::exp(-value));
    return row;
  }
  // The softmax's denominator is summed as a dot product with ones.
  const float max = row[ranking(row).front()];
  for (float& value : row) value = portable::exp(value - max);
  const float sum =
      portable_dot(std::ssize(row), [&](std::int64_t e) { return std::pair(row[e], 1.0F); });
  for (float& value : row) value /= sum;
  return row;
}

/// Removes the experts outside the best groups from `order`, which ranks all the experts.
void keep_best_groups(Indices& order, const Values& values,
                      const internal::RouterSettings& settings) {
  const std::int64_t size = std::ssize(order) / settings.n_group;
  std::vector<Values> members(settings.n_group);
  for (const std::int64_t expert : order) members[expert / size].push_back(values[expert]);
  Values scores;
  for (const Values& best : members) scores.push_back(size == 1 ? best[0] : best[0] + best[1]);
  const Indices groups = ranking(scores);
  const std::set<std::int64_t> kept(groups.begin(), groups.begin() + settings.topk_group);
  std::erase_if(order, [&](std::int64_t expert) { return !kept.contains(expert / size); });
}

/// One token's gradients for a router that renormalises or has sigmoid scores. `g` has an entry for
/// each of the `chosen`. The names are those of docs/arithmetic.md.
Values logit_gradients(const Values& p, const Indices& chosen, const Values& g,
                       const internal::RouterSettings& settings) {
  const std::int64_t top_k = std::ssize(chosen);
  float sum = 0;
  for (const std::int64_t expert : chosen) sum += p[expert];
  const float divisor = sum + 1e-20F;
  const float r = (divisor - sum) / divisor;
  const auto n = [&](std::int64_t m) { return p[chosen[m]] / divisor; };
  Values u(p.size());
  for (std::int64_t i = 0; i < top_k; ++i) {
    const float chain =
        fma_chain(0, top_k, [&](std::int64_t m) { return std::pair(n(m), g[i] - g[m]); });
    u[chosen[i]] = settings.norm_topk_prob ? n(i) * std::fma(r, g[i], chain) : g[i] * p[chosen[i]];
  }
  if (settings.sigmoid) {
    for (const std::int64_t expert : chosen) u[expert] *= 1 - p[expert];
    return u;
  }
  const float mean = fma_chain(0, top_k, [&](std::int64_t m) { return std::pair(n(m), g[m]); });
  for (std::size_t e = 0; e < p.size(); ++e) u[e] -= p[e] * (r * mean);
  return u;
}

/// The softmax's backward pass is p[i] * (grad[i] - dot(p, grad)). The probabilities sum to 1, so
/// that equals p[i] * dot(p, grad[i] - grad), which is the form that the contract uses.
Values softmax_gradients(const Values& p, const Indices& chosen, const Values& g) {
  Values grad(p.size());
  for (std::size_t m = 0; m < chosen.size(); ++m) grad[chosen[m]] += g[m];
  Values out(p.size());
  for (std::size_t i = 0; i < p.size(); ++i) {
    out[i] = p[i] * portable_dot(std::ssize(p), [&](std::int64_t e) {
               return std::pair(p[e], grad[i] - grad[e]);
             });
  }
  return out;
}

template <typename T>
std::vector<T> token_row(const std::vector<T>& matrix, std::int64_t token, std::int64_t width) {
  return {matrix.begin() + (token * width), matrix.begin() + ((token + 1) * width)};
}

}  // namespace

Arrays route(const Array& logits, std::int64_t top_k, const internal::RouterSettings& settings,
             const Values& selection_bias) {
  const Values all_logits = values_of(logits);
  Values probabilities;
  Indices chosen;
  Values weights;
  for (std::int64_t token = 0; token < logits.shape()[0]; ++token) {
    const Values row = token_row(all_logits, token, logits.shape()[1]);
    const Values p = scores_of(row, settings.sigmoid);
    Values biased = p;
    for (std::size_t e = 0; e < selection_bias.size(); ++e) biased[e] += selection_bias[e];
    Indices order = ranking(selection_bias.empty() ? row : biased);
    keep_best_groups(order, biased, settings);
    order.resize(top_k);
    float sum = 0;
    for (const std::int64_t expert : order) sum += p[expert];
    for (const std::int64_t expert : order) {
      const float share = settings.norm_topk_prob ? p[expert] / (sum + 1e-20F) : p[expert];
      weights.push_back(share * settings.routed_scaling_factor);
    }
    chosen.insert(chosen.end(), order.begin(), order.end());
    probabilities.insert(probabilities.end(), p.begin(), p.end());
  }
  const Shape choices{logits.shape()[0], top_k};
  return {{"probabilities", rounded_array(logits.type(), probabilities)},
          {"experts", Array::from_integers({DType::int32, choices}, chosen)},
          {"weights", rounded_array({DType::float32, choices}, weights)}};
}

Array route_backward(const Arrays& routing, const Array& grad_weights,
                     const internal::RouterSettings& settings) {
  const TensorType& type = routing.at("probabilities").type();
  const std::int64_t top_k = grad_weights.shape()[1];
  const Values probabilities = values_of(routing.at("probabilities"));
  const Indices experts = routing.at("experts").integers();
  Values scaled = values_of(grad_weights);
  for (float& value : scaled) value *= settings.routed_scaling_factor;
  Values out;
  for (std::int64_t token = 0; token < type.shape[0]; ++token) {
    const Values p = token_row(probabilities, token, type.shape[1]);
    const Indices chosen = token_row(experts, token, top_k);
    const Values g = token_row(scaled, token, top_k);
    const Values row = settings.sigmoid || settings.norm_topk_prob
                           ? logit_gradients(p, chosen, g, settings)
                           : softmax_gradients(p, chosen, g);
    out.insert(out.end(), row.begin(), row.end());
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

Arrays place_sparse(const Array& experts, const internal::Destinations& destinations) {
  const std::int64_t top_k = experts.shape()[1];
  Indices positions(experts.shape().elements(), internal::kNoRow);
  Indices counts(destinations.count);
  std::int64_t rows = 0;
  for (std::int64_t destination = 0; destination < destinations.count; ++destination) {
    const std::int64_t first =
        destinations.first_expert + (destination * destinations.experts_each);
    for (std::int64_t token = 0; token < experts.shape()[0]; ++token) {
      for (std::int64_t choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
        const std::int64_t expert = experts.integer_at(choice);
        if (expert < first || expert >= first + destinations.experts_each) continue;
        positions[choice] = rows++;
        ++counts[destination];
        break;
      }
    }
  }
  return {{"positions", Array::from_integers({DType::int64, experts.shape()}, positions)},
          {"counts", Array::from_integers({DType::int64, {destinations.count}}, counts)}};
}

Array dispatch(const Array& tokens, const Array& positions) {
  const std::int64_t row_bytes = tokens.shape()[1] * element_bytes(tokens.dtype());
  const Indices position = positions.integers();
  const std::int64_t row_count =
      std::ssize(position) - std::ranges::count(position, internal::kNoRow);
  return Array::build(
      {tokens.dtype(), {row_count, tokens.shape()[1]}}, [&](std::span<std::byte> rows) {
        for (std::int64_t choice = 0; choice < std::ssize(position); ++choice) {
          if (position[choice] == internal::kNoRow) continue;
          std::memcpy(&rows[position[choice] * row_bytes],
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
    for (std::int64_t choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      const std::int64_t position = positions.integer_at(choice);
      if (position == internal::kNoRow) continue;
      out[i] = std::fma(weight[choice], row[(position * width) + (i % width)], out[i]);
    }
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
    if (positions.integer_at(choice) == internal::kNoRow) continue;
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
