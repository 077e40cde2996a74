#pragma once

// The reference for an MoE's experts, routed or shared: down(silu(gate(x)) * up(x)), with one token
// in each row of x. Eager code may round the result of every step.

#include <cstdint>
#include <span>
#include <string>

#include "catalogue/references/linear_layer.h"

namespace twinrank::validate::references {

/// The results of an MLP's forward pass, with one row for each token.
struct MlpActivations {
  MlpActivations select_rows(std::span<const std::int64_t> rows) const;

  Matrix gate, up, activation, output;
};

/// The inputs `prefix` + "gate_proj_weight" and so on. If the weights have three axes, `expert`
/// indexes the first.
class Mlp {
 public:
  Mlp(const Arrays& inputs, const std::string& prefix, const Precision& precision);

  MlpActivations forward(const Matrix& x, std::int64_t expert = 0) const;
  /// Returns the gradient of x, and accumulates the weights' gradients, which the code under test
  /// may add up from `parts` partial sums. Each row of `grad_output` counts `row_factors` times. An
  /// error in such a factor scales a whole row, and so does not average out in a GEMM over the row.
  Matrix backward(const Matrix& x, const MlpActivations& saved, const Matrix& grad_output,
                  std::span<const Noisy> row_factors, std::int64_t parts = 1,
                  std::int64_t expert = 0);
  void export_gradients(Named<Expected>& outputs) const;

 private:
  LinearLayer gate_, up_, down_;
  /// The rounding error of one operation.
  Roundoff roundoff_;
};

}  // namespace twinrank::validate::references
