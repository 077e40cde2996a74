// The forward and backward passes of a SwiGLU MLP in float64. Applying a Roundoff adds variance to
// a value, and leaves the value exact.

#include "catalogue/references/moe/mlp.h"

namespace twinrank::validate::references {

MlpActivations MlpActivations::select_rows(std::span<const std::int64_t> rows) const {
  return {gate.select_rows(rows), up.select_rows(rows), activation.select_rows(rows),
          output.select_rows(rows)};
}

Mlp::Mlp(const Arrays& inputs, const std::string& prefix, const Precision& precision)
    : gate_(inputs, prefix + "gate_proj_", precision),
      up_(inputs, prefix + "up_proj_", precision),
      down_(inputs, prefix + "down_proj_", precision),
      roundoff_(precision.float32_then(Rounding::Place::layers)) {}

MlpActivations Mlp::forward(const Matrix& x, std::int64_t expert) const {
  MlpActivations result{.gate = gate_.forward(x, expert).rounded(roundoff_),
                        .up = up_.forward(x, expert).rounded(roundoff_)};
  result.activation = result.gate.map([&](Noisy gate, std::int64_t row, std::int64_t column) {
    return roundoff_(roundoff_(silu(gate)) * result.up(row, column));
  });
  result.output = down_.forward(result.activation, expert).rounded(roundoff_);
  return result;
}

Matrix Mlp::backward(const Matrix& x, const MlpActivations& saved, const Matrix& grad_output,
                     std::span<const Noisy> row_factors, std::int64_t parts, std::int64_t expert) {
  const Matrix grad_activation = down_.input_gradient(grad_output, expert).rounded(roundoff_);
  const Matrix grad_gate = grad_activation.map([&](Noisy grad, std::int64_t row, std::int64_t i) {
    return roundoff_(roundoff_(grad * saved.up(row, i)) * silu_derivative(saved.gate(row, i)));
  });
  const Matrix grad_up = grad_activation.map([&](Noisy grad, std::int64_t row, std::int64_t i) {
    return roundoff_(grad * roundoff_(silu(saved.gate(row, i))));
  });
  const auto with_factors = [&](const Matrix& rows) {
    return rows.map(
        [&](Noisy element, std::int64_t row, auto) { return element * row_factors[row]; });
  };
  down_.add_weight_gradients(saved.activation, with_factors(grad_output), parts, expert);
  gate_.add_weight_gradients(x, with_factors(grad_gate), parts, expert);
  up_.add_weight_gradients(x, with_factors(grad_up), parts, expert);

  Matrix grad_x = gate_.input_gradient(grad_gate, expert).rounded(roundoff_);
  grad_x.add_to_rows(0, up_.input_gradient(grad_up, expert).rounded(roundoff_));
  return with_factors(grad_x.rounded(roundoff_));
}

void Mlp::export_gradients(Named<Expected>& outputs) const {
  for (const LinearLayer* layer : {&gate_, &up_, &down_}) {
    layer->export_gradients(outputs, /*tokens_share_errors=*/true);
  }
}

}  // namespace twinrank::validate::references
