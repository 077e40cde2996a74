#pragma once

// The catalogue's references. They trust no more about shapes than the algorithms' checks and the
// sweep's draws guarantee.

#include <span>
#include <string_view>
#include <vector>

#include "references/noise.h"
#include "twinrank/core/error.h"
#include "twinrank/validate/assess.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate::references {

using Inputs = std::span<const Arrays>;

/// About the whole world, or about one of its dp copies.
struct Question {
  /// For the type of that input.
  Precision precision_of(const char* input) const {
    return {rounding, inputs.front().at(input).dtype()};
  }

  Parameters parameters;
  Inputs inputs;
  Rounding rounding = Rounding::production();
  /// The outputs under test, if any. They settle choices that rounding can turn either way.
  Inputs claimed;
  /// Where such choices are listed, unless it is null.
  std::vector<NearTie>* near_ties = nullptr;
  int first_rank = 0;
};

/// For an algorithm of the catalogue, on the whole world.
Answer answer_for(std::string_view algorithm, const Question& question);

using GroupReference = Answer (*)(const Question& question);

/// Applies it to each copy in turn.
Answer for_each_copy(GroupReference reference, const Question& question);

/// Of the whole world, since it averages over the copies. The others answer for one copy.
Answer ring_attention_backward(const Question& question);
Answer ring_attention_forward(const Question& question);
Answer ulysses_attention(const Question& question);
Answer moe(const Question& question);
Answer jagged_all_to_all(const Question& question);
Answer causal_conv1d(const Question& question);
Answer all_gather_linear(const Question& question);
Answer shard_parameters(const Question& question);
Answer all_gather(const Question& question);
Answer reduce_scatter(const Question& question);
Answer all_reduce(const Question& question);
Answer all_to_all(const Question& question);
Answer split_sequence(const Question& question);
Answer gather_sequence(const Question& question);
Answer split_from_second_dim(const Question& question);
Answer gather_from_second_dim(const Question& question);

/// Says that the problem has no answer unless it holds.
inline void require(bool holds, const char* otherwise) {
  if (!holds) throw InputError(otherwise);
}

inline Expected zeros(const TensorType& type) {
  const std::vector<double> zeros(type.shape.elements());
  return {type, zeros, true, zeros};
}

/// An input, as an output that only moves it would have it.
inline Expected unchanged(const Array& array) { return {array.type(), array.numbers(), false}; }

inline Noisy element_of(const Expected& tensor, std::int64_t index) {
  return {tensor.values[index], tensor.variances.empty() ? 0 : tensor.variances[index]};
}

inline void set_element(Expected& tensor, std::int64_t index, Noisy x) {
  tensor.values[index] = x.value;
  if (!tensor.variances.empty()) tensor.variances[index] = x.variance;
}

}  // namespace twinrank::validate::references
