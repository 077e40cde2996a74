#pragma once

// The operations that take tokens to experts and back. A token has top_k choices, and each choice
// becomes one row of the experts' input.

#include <cstdint>
#include <optional>

#include "twinrank/core/tensor.h"

namespace twinrank {

struct Routing {
  /// float32 [tokens, experts]: the softmax over all experts.
  Tensor probabilities;
  /// int32 [tokens, top_k], best first. Ties go to the lowest index.
  Tensor experts;
  /// float32 [tokens, top_k]: the chosen experts' probabilities, not renormalised.
  Tensor weights;
};

/// Softmax and top-k of float32 logits [tokens, experts].
Routing route(const Tensor& logits, std::int64_t top_k, Site site = Site::current());

/// The gradient of the logits, from that of `routing.weights`.
Tensor route_backward(const Routing& routing, const Tensor& grad_weights,
                      Site site = Site::current());

struct Placement {
  /// int64, in the shape of the keys: where each one stands after a stable sort.
  Tensor positions;
  /// int64 [key_count]: how often each key occurs.
  Tensor counts;
};

/// Sorts int32 keys that lie in [0, key_count).
Placement place_by_key(const Tensor& keys, std::int64_t key_count, Site site = Site::current());

/// rows[positions[t, j]] = tokens[t]. The positions [tokens, top_k] must be a permutation.
Tensor dispatch(const Tensor& tokens, const Tensor& positions, Site site = Site::current());

/// out[t] = the sum over j of weights[t, j] * rows[positions[t, j]]. Without weights it is the
/// backward pass of `dispatch`. The result's type defaults to that of the rows.
Tensor combine(const Tensor& rows, const Tensor& positions, const Tensor& weights,
               std::optional<DType> dtype = {}, Site site = Site::current());

struct CombineGradients {
  Tensor rows;
  Tensor weights;
};

CombineGradients combine_backward(const Tensor& grad_out, const Tensor& rows,
                                  const Tensor& positions, const Tensor& weights,
                                  Site site = Site::current());

}  // namespace twinrank
