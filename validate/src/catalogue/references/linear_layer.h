#pragma once

// A linear layer in float64, shared by the references of the MoE and of all-gather-linear. Each
// Matrix carries the variances of its rounding errors along with its values.

#include <string>

#include "catalogue/references/matrix.h"
#include "catalogue/references/references.h"

namespace twinrank::validate::references {

/// The reference for torch.nn.Linear: y = x W^T + b, with one token in each row of x. W and b are
/// the inputs named `prefix` + "weight" and `prefix` + "bias". If W has three axes, `expert`
/// indexes the first axis.
class LinearLayer {
 public:
  /// The code under test may round this layer's results if `place` is declared.
  LinearLayer(const Arrays& inputs, std::string prefix, const Precision& precision,
              Rounding::Place place = Rounding::Place::layers);

  std::int64_t out_features() const { return weight_.shape()[-2]; }

  /// `forward` and `input_gradient` leave the final rounding of the result to the caller.
  Matrix forward(const Matrix& x, std::int64_t expert = 0) const;
  Matrix input_gradient(const Matrix& grad_y, std::int64_t expert = 0) const;
  /// Accumulates the gradients of W and b. The code under test may compute them as `parts` partial
  /// sums over tokens, and round each time that it adds a part.
  void add_weight_gradients(const Matrix& x, const Matrix& grad_y, std::int64_t parts,
                            std::int64_t expert = 0);

  /// Adds the accumulated gradients to `outputs`. `tokens_share_errors` means that x or grad_y
  /// already had errors, so that one token's error reaches many elements of the gradient.
  void export_gradients(Named<Expected>& outputs, bool tokens_share_errors) const;

 private:
  /// The expert's first row, when W is viewed as a matrix.
  std::int64_t first_row(std::int64_t expert) const {
    return weight_.shape().axes() == 3 ? expert * out_features() : 0;
  }
  Matrix weight_of(std::int64_t expert) const;
  /// The GEMM a b, with the error of quantising both operands if the layer does that.
  Matrix product(const Matrix& a, const Matrix& b, const SumError& error) const;

  std::string prefix_;
  Precision precision_;
  Roundoff roundoff_;
  Array weight_;
  const Array* bias_;
  /// Both gradients are empty until the first token arrives.
  Matrix grad_weight_;
  Matrix grad_bias_;
  /// The number of distinct tokens.
  std::int64_t tokens_ = 0;
};

}  // namespace twinrank::validate::references
