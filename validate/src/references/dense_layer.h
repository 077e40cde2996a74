#pragma once

#include <string>

#include "references/matrix.h"
#include "references/references.h"

namespace twinrank::validate::references {

/// y = x W^T + b, from the inputs PREFIXweight and PREFIXbias, with a token in each row. Where W
/// has a leading axis, `expert` picks along it.
class DenseLayer {
 public:
  /// Its results are rounded at `place`.
  DenseLayer(const Arrays& inputs, std::string prefix, const Precision& precision,
             Rounding::Place place = Rounding::Place::layers);

  std::int64_t outputs() const { return weight_.shape()[-2]; }

  /// Like `input_gradient`, it leaves the last rounding to the caller.
  Matrix forward(const Matrix& x, std::int64_t expert = 0) const;
  Matrix input_gradient(const Matrix& grad_y, std::int64_t expert = 0) const;
  /// The tokens come in that many `parts`, whose sums may be added with a rounding each.
  void add_weight_gradients(const Matrix& x, const Matrix& grad_y, std::int64_t parts,
                            std::int64_t expert = 0);

  /// `noisy_tokens` says that a token brings one error to all of its terms.
  void give_gradients(Named<Expected>& outputs, bool noisy_tokens) const;

 private:
  std::int64_t first_row(std::int64_t expert) const {
    return weight_.shape().axes() == 3 ? expert * outputs() : 0;
  }
  Matrix weight_of(std::int64_t expert) const;

  std::string prefix_;
  Precision precision_;
  Roundoff roundoff_;
  Array weight_;
  const Array* bias_;
  /// Empty until there is a token.
  Matrix grad_weight_;
  Matrix grad_bias_;
  std::int64_t tokens_ = 0;
};

}  // namespace twinrank::validate::references
