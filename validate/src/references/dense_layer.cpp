#include "references/dense_layer.h"

namespace twinrank::validate::references {

DenseLayer::DenseLayer(const Arrays& inputs, std::string prefix, const Precision& precision,
                       Rounding::Place place)
    : prefix_(std::move(prefix)),
      precision_(precision),
      roundoff_(precision.step(place)),
      weight_(inputs.at(prefix_ + "weight")),
      bias_(inputs.contains(prefix_ + "bias") ? &inputs.at(prefix_ + "bias") : nullptr) {}

Matrix DenseLayer::weight_of(std::int64_t expert) const {
  const std::int64_t columns = weight_.shape()[-1];
  const std::int64_t first = first_row(expert);
  return Matrix::from(outputs(), columns, [&](std::int64_t row, std::int64_t column) {
    return Noisy{weight_.number_at(((first + row) * columns) + column)};
  });
}

Matrix DenseLayer::forward(const Matrix& x, std::int64_t expert) const {
  Matrix y = product(x, weight_of(expert).transposed(), precision_.dot(x.columns, roundoff_));
  if (bias_ == nullptr) return y;
  // The bias may be the first term of the chain.
  const SumError chain = precision_.dot(x.columns);
  return y.map([&](Noisy sum, std::int64_t /*token*/, std::int64_t output) {
    const double bias = bias_->number_at(first_row(expert) + output);
    return sum + chain.partial_sums({bias});
  });
}

Matrix DenseLayer::input_gradient(const Matrix& grad_y, std::int64_t expert) const {
  return product(grad_y, weight_of(expert), precision_.dot(outputs(), roundoff_));
}

void DenseLayer::add_weight_gradients(const Matrix& x, const Matrix& grad_y, std::int64_t parts,
                                      std::int64_t expert) {
  if (x.rows == 0) return;
  if (tokens_ == 0) {
    const std::int64_t rows = weight_.shape().elements_between(0, weight_.shape().axes() - 1);
    grad_weight_ = Matrix(rows, x.columns);
    grad_bias_ = Matrix(rows, 1);
  }
  tokens_ += x.rows;
  const Roundoff between_parts =
      precision_.at(Rounding::Place::hops) * static_cast<double>(parts - 1);
  const SumError error = precision_.dot(x.rows * parts, roundoff_ + between_parts);
  const Matrix by_output = grad_y.transposed();
  const Matrix ones = Matrix::from(x.rows, 1, [](auto...) { return Noisy{1}; });
  grad_weight_.add_to_rows(first_row(expert), product(by_output, x, error));
  grad_bias_.add_to_rows(first_row(expert), product(by_output, ones, error));
}

void DenseLayer::give_gradients(Named<Expected>& outputs, bool noisy_tokens) const {
  const auto give = [&](const char* name, const TensorType& type, const Matrix& gradient) {
    const std::int64_t sharing =
        noisy_tokens ? std::max(type.shape[-1], type.shape.elements() / (tokens_ + 1)) : 1;
    outputs.emplace("grad_" + prefix_ + name,
                    tokens_ == 0 ? zeros(type) : as_output(type, gradient, sharing));
  };
  give("weight", weight_.type(), grad_weight_);
  if (bias_ != nullptr) give("bias", bias_->type(), grad_bias_);
}

}  // namespace twinrank::validate::references
