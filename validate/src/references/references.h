#pragma once

// The catalogue's references. Each answers for one of the dp copies, given its ranks' inputs, and
// trusts no more about their shapes than the problems that are drawn for it guarantee.

#include <algorithm>
#include <cmath>
#include <span>

#include "twinrank/core/error.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate::references {

using Inputs = std::span<const Arrays>;
using GroupReference = Answer (*)(const Parameters& parameters, Inputs inputs);

/// Applies it to each copy in turn.
Answer for_each_copy(GroupReference reference, const Problem& problem);

Answer ring_attention_forward(const Parameters& parameters, Inputs inputs);
/// Of the whole world, since it averages over the copies.
Answer ring_attention_backward(const Problem& problem);
Answer ulysses_attention(const Parameters& parameters, Inputs inputs);
Answer moe(const Parameters& parameters, Inputs inputs);
Answer jagged_all_to_all(const Parameters& parameters, Inputs inputs);
Answer causal_conv1d(const Parameters& parameters, Inputs inputs);
Answer all_gather_linear(const Parameters& parameters, Inputs inputs);
Answer shard_parameters(const Parameters& parameters, Inputs inputs);
Answer all_gather(const Parameters& parameters, Inputs inputs);
Answer reduce_scatter(const Parameters& parameters, Inputs inputs);
Answer all_reduce(const Parameters& parameters, Inputs inputs);
Answer all_to_all(const Parameters& parameters, Inputs inputs);
Answer split_sequence(const Parameters& parameters, Inputs inputs);
Answer gather_sequence(const Parameters& parameters, Inputs inputs);
Answer split_from_second_dim(const Parameters& parameters, Inputs inputs);
Answer gather_from_second_dim(const Parameters& parameters, Inputs inputs);

/// Says that the problem has no answer unless it holds.
inline void require(bool holds, const char* otherwise) {
  if (!holds) throw InputError(otherwise);
}

inline Expected zeros(const TensorType& type) {
  return {type, std::vector<double>(type.shape.elements())};
}

/// An output whose elements each sum many terms, as a weight's gradient does.
class LongSums {
 public:
  explicit LongSums(const TensorType& type = {}) : sums_(zeros(type)), squares_(sums_.values) {}

  void add(std::int64_t element, double term) {
    sums_.values[element] += term;
    squares_[element] += term * term;
  }

  Expected result() const {
    Expected sums = sums_;
    if (!squares_.empty()) sums.uncancelled_magnitude = std::sqrt(std::ranges::max(squares_));
    return sums;
  }

 private:
  Expected sums_;
  std::vector<double> squares_;
};

/// An input, as an output that only moves it would have it.
inline Expected unchanged(const Array& array) { return {array.type(), array.numbers(), false}; }

}  // namespace twinrank::validate::references
