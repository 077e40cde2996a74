#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithms/moe_layer.h"

namespace twinrank::moe {

/// One pass of rows through a rank's SwiGLU MLPs.
class Experts {
 public:
  /// What the forward pass saves for the backward pass.
  struct Activations {
    Tensor input;
    Tensor gate;
    Tensor up;
    Tensor activated;
  };

  /// The gradients of the activations.
  struct Gradients {
    Tensor input;
    Tensor gate;
    Tensor up;
    Tensor output;
  };

  /// Expert i takes the next `expert_rows[i]` rows, in grouped GEMMs. With an empty list, the
  /// weights have no axis of experts, and their one MLP takes all the rows.
  Experts(MlpWeights weights, std::vector<std::int64_t> expert_rows, bool saves);
  /// Resumes a pass whose activations were kept elsewhere.
  Experts(MlpWeights weights, std::vector<std::int64_t> expert_rows, Activations saved);

  /// Pass `x` with std::move, so that it is freed as early as it can be.
  Tensor forward(Tensor x);
  /// The input's gradient is summed in float32, and rounded once to `dtype`.
  Gradients backward(const Tensor& grad_output, DType dtype) const;
  MlpWeights weight_gradients(const Gradients& grad) const;

  const Activations& saved() const { return saved_; }

 private:
  Tensor activate(Tensor x);

  MlpWeights weights_;
  std::vector<std::int64_t> group_rows_;
  bool saves_;
  Activations saved_;
};

}  // namespace twinrank::moe
