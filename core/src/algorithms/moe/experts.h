#pragma once

#include <memory>

#include "algorithms/moe/gemms.h"
#include "twinrank/core/algorithms/moe_layer.h"

namespace twinrank::moe {

/// One pass of rows through a rank's SwiGLU MLPs.
class Experts {
 public:
  /// What the forward pass saves for the backward pass.
  struct Activations {
    GemmOperand input;
    Tensor gate;
    Tensor up;
    GemmOperand activated;
  };

  /// The gradients of the activations.
  struct Gradients {
    Tensor input;
    Tensor gate;
    Tensor up;
    Tensor output;
  };

  Experts(MlpWeights weights, std::shared_ptr<const ExpertGemms> gemms, bool saves);
  /// Resumes a pass whose activations were kept elsewhere.
  Experts(MlpWeights weights, std::shared_ptr<const ExpertGemms> gemms, Activations saved);

  /// Rows travel to the experts in this form.
  GemmOperand prepare(const Tensor& rows) const { return gemms_->by_features(rows); }
  /// Pass `x` with std::move, so that it is freed as early as it can be.
  Tensor forward(GemmOperand x);
  /// The input's gradient is summed in float32, and rounded once to `dtype`.
  Gradients backward(const Tensor& grad_output, DType dtype) const;
  MlpWeights weight_gradients(const Gradients& grad) const;

  const Activations& saved() const { return saved_; }

 private:
  Tensor activate(GemmOperand x);

  MlpWeights weights_;
  std::shared_ptr<const ExpertGemms> gemms_;
  bool saves_;
  Activations saved_;
};

}  // namespace twinrank::moe
