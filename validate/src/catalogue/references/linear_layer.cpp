// The forward and backward passes of a linear layer in float64. Each result also gets the variance
// of the rounding error that correct code would have.

#include "catalogue/references/linear_layer.h"

#include "catalogue/references/float8_gemm.h"

namespace twinrank::validate::references {

LinearLayer::LinearLayer(const Arrays& inputs, std::string prefix, const Precision& precision,
                         Rounding::Place place)
    : prefix_(std::move(prefix)),
      precision_(precision),
      roundoff_(precision.float32_then(place)),
      weight_(inputs.at(prefix_ + "weight")),
      bias_(inputs.contains(prefix_ + "bias") ? &inputs.at(prefix_ + "bias") : nullptr) {}

Matrix LinearLayer::weight_of(std::int64_t expert) const {
  const std::int64_t columns = weight_.shape()[-1];
  const std::int64_t first = first_row(expert);
  return Matrix::from(out_features(), columns, [&](std::int64_t row, std::int64_t column) {
    return Noisy{weight_.number_at(((first + row) * columns) + column)};
  });
}

Matrix LinearLayer::product(const Matrix& a, const Matrix& b, const SumError& error) const {
  if (!precision_.has_fp8_operands()) return gemm(a, b, error);
  // Next to this error, that of the tensor cores' 13-bit accumulator is negligible.
  return gemm(with_quantization_error(a), with_quantization_error(b), error);
}

Matrix LinearLayer::forward(const Matrix& x, std::int64_t expert) const {
  Matrix y = product(x, weight_of(expert).transposed(), precision_.dot(x.columns, roundoff_));
  if (bias_ == nullptr) return y;
  // A kernel may start its accumulator at the bias, and then every addition rounds the bias too.
  const SumError accumulator = precision_.dot(x.columns);
  return y.map([&](Noisy sum, std::int64_t /*token*/, std::int64_t output) {
    const double bias = bias_->number_at(first_row(expert) + output);
    return sum + accumulator.partial_sums({bias});
  });
}

Matrix LinearLayer::input_gradient(const Matrix& grad_y, std::int64_t expert) const {
  return product(grad_y, weight_of(expert), precision_.dot(out_features(), roundoff_));
}

void LinearLayer::add_weight_gradients(const Matrix& x, const Matrix& grad_y, std::int64_t parts,
                                       std::int64_t expert) {
  if (x.rows == 0) return;
  if (tokens_ == 0) {
    const std::int64_t rows = weight_.shape().elements_between(0, weight_.shape().axes() - 1);
    grad_weight_ = Matrix(rows, x.columns);
    grad_bias_ = Matrix(rows, 1);
  }
  tokens_ += x.rows;
  // Equal tokens have equal errors, and so count once.
  for (const auto& equal : repeats_among(x.row_hashes())) tokens_ -= std::ssize(equal) - 1;
  // Adding up `parts` partial gradients rounds parts - 1 times, as a ring does at its hops.
  const Roundoff between_parts =
      precision_.at(Rounding::Place::hops) * static_cast<double>(parts - 1);
  const SumError error = precision_.dot(x.rows * parts, roundoff_ + between_parts);
  const Matrix grad_y_transposed = grad_y.transposed();
  // The bias's gradient is the sum over tokens, which is a GEMM with a column of ones.
  const Matrix ones = Matrix::from(x.rows, 1, [](auto...) { return Noisy{1}; });
  grad_weight_.add_to_rows(first_row(expert), product(grad_y_transposed, x, error));
  grad_bias_.add_to_rows(first_row(expert), product(grad_y_transposed, ones, error));
}

void LinearLayer::export_gradients(Named<Expected>& outputs, bool tokens_share_errors) const {
  const auto add_output = [&](const char* name, const TensorType& type, const Matrix& gradient) {
    // With shared errors, the gradient has about as many independent errors as there were tokens,
    // and at most one for each row.
    const std::int64_t sharing =
        tokens_share_errors ? std::max(type.shape[-1], type.shape.elements() / (tokens_ + 1)) : 1;
    outputs.emplace("grad_" + prefix_ + name,
                    tokens_ == 0 ? zeros(type) : as_output(type, gradient, sharing));
  };
  add_output("weight", weight_.type(), grad_weight_);
  if (bias_ != nullptr) add_output("bias", bias_->type(), grad_bias_);
}

}  // namespace twinrank::validate::references
