#pragma once

// The float64 references of the catalogue's algorithms. Each returns the exact outputs, with the
// variance that the declared rounding gives each element (see error_model.h).
//
// A reference assumes only the shapes that the algorithm's own check or its generator guarantees.
// For the invalid problems that a generator makes on purpose, a reference throws InputError.

#include <vector>

#include "catalogue/references/request.h"
#include "twinrank/core/error.h"

namespace twinrank::validate::references {

/// A reference for one group: the consecutive ranks that form one data-parallel replica.
using GroupReference = Answer (*)(const Request& request);

/// Applies `reference` to each data-parallel replica of the world in turn.
Answer for_each_group(GroupReference reference, const Request& request);

/// This reference takes the whole world, because it averages over the data-parallel replicas.
Answer ring_attention_backward(const Request& request);

// Each of these is a GroupReference.

Answer ring_attention_forward(const Request& request);
Answer ulysses_attention(const Request& request);
Answer moe(const Request& request);
Answer jagged_all_to_all(const Request& request);
Answer causal_conv1d(const Request& request);
Answer all_gather_linear(const Request& request);
Answer shard_parameters(const Request& request);
Answer all_gather(const Request& request);
Answer reduce_scatter(const Request& request);
Answer all_reduce(const Request& request);
Answer all_to_all(const Request& request);
Answer split_sequence(const Request& request);
Answer gather_sequence(const Request& request);
Answer split_from_second_dim(const Request& request);
Answer gather_from_second_dim(const Request& request);

/// Refuses the problem with an InputError unless `condition` holds.
inline void require(bool condition, const char* message) {
  if (!condition) throw InputError(message);
}

/// An output that may round, whose values and variances are all 0.
inline Expected zeros(const TensorType& type) {
  const std::vector<double> zeros(type.shape.elements());
  return {.type = type, .values = zeros, .may_round = true, .variances = zeros};
}

/// An output that must equal `array` exactly.
inline Expected exact_copy(const Array& array) {
  return {.type = array.type(), .values = array.numbers(), .may_round = false};
}

// `element_of` and `set_element` also accept exact tensors, which have no variances.

inline Noisy element_of(const Expected& tensor, std::int64_t index) {
  return {tensor.values[index], tensor.variances.empty() ? 0 : tensor.variances[index]};
}

inline void set_element(Expected& tensor, std::int64_t index, Noisy x) {
  tensor.values[index] = x.value;
  if (!tensor.variances.empty()) tensor.variances[index] = x.variance;
}

}  // namespace twinrank::validate::references
