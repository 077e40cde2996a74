// An MoE's experts: down(silu(gate(x)) * up(x)), and its backward pass.

#include "algorithms/moe/experts.h"

#include <utility>

#include "twinrank/core/ops.h"

namespace twinrank::moe {

Experts::Experts(MlpWeights weights, std::vector<std::int64_t> expert_rows, bool saves)
    : weights_(std::move(weights)), group_rows_(std::move(expert_rows)), saves_(saves) {}

Experts::Experts(MlpWeights weights, std::vector<std::int64_t> expert_rows, Activations saved)
    : weights_(std::move(weights)),
      group_rows_(std::move(expert_rows)),
      saves_(true),
      saved_(std::move(saved)) {}

Tensor Experts::forward(Tensor x) {
  const Tensor activated = activate(std::move(x));
  if (saves_) saved_.activated = activated;
  return linear(weights_.down_proj, activated, group_rows_);
}

Tensor Experts::activate(Tensor x) {
  const Tensor gate = linear(weights_.gate_proj, x, group_rows_);
  const Tensor up = linear(weights_.up_proj, x, group_rows_);
  if (saves_) saved_ = {.input = x, .gate = gate, .up = up};
  // Unless it is saved, the input is freed before the next activation is allocated.
  x = {};
  return swiglu(gate, up);
}

Experts::Gradients Experts::backward(const Tensor& grad_output, DType dtype) const {
  const SwigluGradients grad =
      swiglu_backward(matmul(grad_output, weights_.down_proj.weight, {.group_rows = group_rows_}),
                      saved_.gate, saved_.up);
  Tensor grad_input = matmul(grad.gate, weights_.gate_proj.weight,
                             {.dtype = DType::float32, .group_rows = group_rows_});
  grad_input =
      matmul(grad.up, weights_.up_proj.weight,
             {.accumulator = std::move(grad_input), .dtype = dtype, .group_rows = group_rows_});
  return {std::move(grad_input), grad.gate, grad.up, grad_output};
}

MlpWeights Experts::weight_gradients(const Gradients& grad) const {
  return {linear_weight_gradients(weights_.gate_proj, saved_.input, grad.gate, group_rows_),
          linear_weight_gradients(weights_.up_proj, saved_.input, grad.up, group_rows_),
          linear_weight_gradients(weights_.down_proj, saved_.activated, grad.output, group_rows_)};
}

}  // namespace twinrank::moe
