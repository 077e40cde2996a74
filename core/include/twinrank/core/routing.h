#pragma once

// The local operations of an MoE layer: top-k routing, and the permutation of tokens into expert
// order and back. Each of a token's top_k choices becomes one row of the experts' input.

#include <cstdint>
#include <optional>

#include "twinrank/core/tensor.h"

namespace twinrank {

struct Routing {
  /// float32 [tokens, experts]: the softmax over all experts.
  Tensor probabilities;
  /// int32 [tokens, top_k]: the chosen experts, best first. Ties go to the lowest index.
  Tensor experts;
  /// float32 [tokens, top_k]: the chosen experts' probabilities, not renormalised.
  Tensor weights;
};

/// Softmax and top-k of float32 logits [tokens, experts].
Routing route(const Tensor& logits, std::int64_t top_k, Site site = Site::current());

/// The gradient of the logits, given the gradient of `routing.weights`.
Tensor route_backward(const Routing& routing, const Tensor& grad_weights,
                      Site site = Site::current());

struct Placement {
  /// int64, with the shape of the keys: the index that each key would have after a stable sort.
  Tensor positions;
  /// int64 [key_count]: how often each key occurs.
  Tensor counts;
};

/// A stable counting sort of int32 keys in [0, key_count), such as the experts that `route` chose.
Placement place_by_key(const Tensor& keys, std::int64_t key_count, Site site = Site::current());

/// Permutes tokens into expert order: rows[positions[t, j]] = tokens[t]. `positions` is
/// [tokens, top_k], and must hold each row's index exactly once.
Tensor dispatch(const Tensor& tokens, const Tensor& positions, Site site = Site::current());

/// Unpermutes and sums: out[t] = the sum over j of weights[t, j] * rows[positions[t, j]]. With an
/// empty `weights`, every weight is 1, which gives the backward pass of `dispatch`. The result has
/// the type of `rows`, unless `dtype` is given.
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
