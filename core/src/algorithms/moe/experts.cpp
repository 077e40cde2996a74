// An MoE's experts: down(silu(gate(x)) * up(x)), and its backward pass.

#include "algorithms/moe/experts.h"

#include <utility>

#include "twinrank/core/ops.h"

namespace twinrank::moe {

Experts::Experts(MlpWeights weights, std::shared_ptr<const ExpertGemms> gemms, bool saves)
    : weights_(std::move(weights)), gemms_(std::move(gemms)), saves_(saves) {}

Experts::Experts(MlpWeights weights, std::shared_ptr<const ExpertGemms> gemms, Activations saved)
    : weights_(std::move(weights)),
      gemms_(std::move(gemms)),
      saves_(true),
      saved_(std::move(saved)) {}

Tensor Experts::forward(GemmOperand x) {
  const GemmOperand activated = gemms_->by_features(activate(std::move(x)));
  if (saves_) saved_.activated = activated;
  return gemms_->fprop(weights_.down_proj, activated);
}

Tensor Experts::activate(GemmOperand x) {
  const Tensor gate = gemms_->fprop(weights_.gate_proj, x);
  const Tensor up = gemms_->fprop(weights_.up_proj, x);
  if (saves_) saved_ = {.input = x, .gate = gate, .up = up};
  // Unless it is saved, the input is freed before the next activation is allocated.
  x = {};
  return swiglu(gate, up);
}

Experts::Gradients Experts::backward(const Tensor& grad_output, DType dtype) const {
  const auto dgrad = [&](const Linear& layer, const Tensor& grad_y, Tensor sum, DType result) {
    return gemms_->dgrad(layer, gemms_->by_features(grad_y), std::move(sum), result);
  };
  const SwigluGradients grad =
      swiglu_backward(dgrad(weights_.down_proj, grad_output, /*sum=*/{}, grad_output.dtype()),
                      saved_.gate, saved_.up);
  Tensor grad_input = dgrad(weights_.gate_proj, grad.gate, /*sum=*/{}, DType::float32);
  grad_input = dgrad(weights_.up_proj, grad.up, std::move(grad_input), dtype);
  return {std::move(grad_input), grad.gate, grad.up, grad_output};
}

MlpWeights Experts::weight_gradients(const Gradients& grad) const {
  const GemmOperand input = gemms_->by_tokens(saved_.input);
  return {gemms_->wgrad(weights_.gate_proj, input, grad.gate),
          gemms_->wgrad(weights_.up_proj, input, grad.up),
          gemms_->wgrad(weights_.down_proj, gemms_->by_tokens(saved_.activated), grad.output)};
}

}  // namespace twinrank::moe
