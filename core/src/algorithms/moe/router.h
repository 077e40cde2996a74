#pragma once

#include <cstdint>

#include "twinrank/core/algorithms/moe_layer.h"
#include "twinrank/core/internal/routing_steps.h"

namespace twinrank::moe {

/// Chooses each token's experts and their weights. Logits and scores are float32, whatever the
/// tokens' type.
class Router {
 public:
  /// `gate` is [experts, hidden], and the selection bias is optional.
  Router(const MoeConfig& config, Linear gate, Tensor selection_bias);

  Routing forward(const Tensor& tokens) const;

  /// The gradient of the logits, given that of `routing.weights`.
  Tensor backward(const Routing& routing, const Tensor& grad_weights) const;
  Linear weight_gradients(const Tensor& tokens, const Tensor& grad_logits) const;
  /// Adds the tokens' gradient through the router to the float32 `sum`, and rounds it to `dtype`.
  Tensor add_token_gradients(Tensor sum, const Tensor& grad_logits, DType dtype) const;

 private:
  internal::RouterSettings settings_;
  std::int64_t top_k_;
  Linear gate_;
  Tensor selection_bias_;
};

}  // namespace twinrank::moe
