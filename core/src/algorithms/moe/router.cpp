// An MoE's router: a linear layer, and the `route` operation.

#include "algorithms/moe/router.h"

#include <utility>

#include "twinrank/core/internal/routing.h"
#include "twinrank/core/ops.h"

namespace twinrank::moe {

Router::Router(const MoeConfig& config, Linear gate, Tensor selection_bias)
    : settings_{.sigmoid = config.scoring_func() == ScoringFunc::sigmoid,
                .norm_topk_prob = config.norm_topk_prob(),
                .routed_scaling_factor = config.routed_scaling_factor(),
                .n_group = config.n_group(),
                .topk_group = config.topk_group()},
      top_k_(config.top_k()),
      gate_(std::move(gate)),
      selection_bias_(std::move(selection_bias)) {}

Routing Router::forward(const Tensor& tokens) const {
  const Tensor logits = matmul(tokens, gate_.weight,
                               {.transpose_b = true, .bias = gate_.bias, .dtype = DType::float32});
  return internal::route_with(settings_, logits, selection_bias_, top_k_);
}

Tensor Router::backward(const Routing& routing, const Tensor& grad_weights) const {
  return internal::route_backward_with(settings_, routing, grad_weights);
}

Linear Router::weight_gradients(const Tensor& tokens, const Tensor& grad_logits) const {
  return linear_weight_gradients(gate_, tokens, grad_logits);
}

Tensor Router::add_token_gradients(Tensor sum, const Tensor& grad_logits, DType dtype) const {
  return matmul(grad_logits, gate_.weight, {.accumulator = std::move(sum), .dtype = dtype});
}

}  // namespace twinrank::moe
