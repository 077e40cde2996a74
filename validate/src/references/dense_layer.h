#pragma once

#include <string>
#include <vector>

#include "references/references.h"

namespace twinrank::validate::references {

using Vector = std::vector<double>;

inline Vector row_of(const Vector& matrix, std::int64_t row, std::int64_t length) {
  return {matrix.begin() + (row * length), matrix.begin() + ((row + 1) * length)};
}

inline void add_to_row(Vector& matrix, std::int64_t row, const Vector& values) {
  for (std::size_t i = 0; i < values.size(); ++i) matrix[(row * values.size()) + i] += values[i];
}

/// y = W x + b for one token at a time, from the inputs PREFIXweight and PREFIXbias.
/// Where W has a leading axis, `expert` picks along it.
class DenseLayer {
 public:
  DenseLayer(const Arrays& inputs, const std::string& prefix)
      : prefix_(prefix),
        weight_(inputs.at(prefix + "weight").numbers()),
        shape_(inputs.at(prefix + "weight").shape()),
        grad_weight_(inputs.at(prefix + "weight").type()),
        outputs_(shape_[-2]),
        inputs_(shape_[-1]),
        has_bias_(inputs.contains(prefix + "bias")) {
    if (has_bias_) {
      bias_ = inputs.at(prefix + "bias").numbers();
      grad_bias_ = LongSums(inputs.at(prefix + "bias").type());
    }
  }

  std::int64_t outputs() const { return outputs_; }

  Vector forward(const Vector& x, std::int64_t expert = 0) const {
    Vector y(outputs_);
    for (std::int64_t o = 0, row = first_row(expert); o < outputs_; ++o, ++row) {
      y[o] = has_bias_ ? bias_[row] : 0;
      for (std::int64_t i = 0; i < inputs_; ++i) y[o] += weight_[(row * inputs_) + i] * x[i];
    }
    return y;
  }

  /// Adds to the weights' gradients, and returns that of `x`.
  Vector backward(const Vector& x, const Vector& grad_y, std::int64_t expert = 0) {
    Vector grad_x(inputs_);
    for (std::int64_t o = 0, row = first_row(expert); o < outputs_; ++o, ++row) {
      if (has_bias_) grad_bias_.add(row, grad_y[o]);
      for (std::int64_t i = 0; i < inputs_; ++i) {
        grad_weight_.add((row * inputs_) + i, grad_y[o] * x[i]);
        grad_x[i] += grad_y[o] * weight_[(row * inputs_) + i];
      }
    }
    return grad_x;
  }

  void add_gradients_to(Named<Expected>& outputs) const {
    outputs.emplace("grad_" + prefix_ + "weight", grad_weight_.result());
    if (has_bias_) outputs.emplace("grad_" + prefix_ + "bias", grad_bias_.result());
  }

 private:
  std::int64_t first_row(std::int64_t expert) const {
    return shape_.axes() == 3 ? expert * outputs_ : 0;
  }

  std::string prefix_;
  Vector weight_;
  Vector bias_;
  Shape shape_;
  LongSums grad_weight_;
  LongSums grad_bias_;
  std::int64_t outputs_;
  std::int64_t inputs_;
  bool has_bias_;
};

}  // namespace twinrank::validate::references
