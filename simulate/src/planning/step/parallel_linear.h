#pragma once

// Megatron-LM's linear layers, whose matrices are split over a group. With sequence parallelism the
// activations between them are split too, by rows.

#include "planning/step/layout.h"
#include "planning/step/tape.h"
#include "twinrank/core/rank.h"

namespace twinrank::simulate {

/// A matrix [outputs, inputs], and the float32 sum of its gradients.
struct Weight {
  Tensor matrix;
  Tensor gradient;
  bool has_bias = false;
};

class ParallelLinear {
 public:
  ParallelLinear(const Rank& rank, const Group& group, const Layout& layout)
      : rank_(rank), group_(group), layout_(layout) {}

  /// Each rank computes some of the outputs.
  Tensor by_outputs(const Tensor& x, Weight& weight, Tape& tape) const;
  /// Each rank has some of the inputs, and their shares are summed.
  Tensor by_inputs(const Tensor& x, Weight& weight, Tape& tape) const;

  /// From a rank's rows to all of them, and from a share of a sum over all rows to its rows of it.
  Tensor gathered(const Tensor& x) const;
  Tensor summed(const Tensor& share) const;

 private:
  struct Gathered {
    Tensor operand, product;
  };

  /// How many parts a gather or a scatter is cut into, so that it overlaps its product.
  std::int64_t pieces(std::int64_t own_rows) const;
  Gathered gather_and_multiply(const Tensor& x, const Tensor& matrix, bool transposes) const;
  Tensor multiply_and_sum(const Tensor& x, const Tensor& matrix) const;
  Tensor joined(std::vector<Tensor> parts) const;
  void add_gradient(Weight& weight, const Tensor& x, const Tensor& grad) const;

  Rank rank_;
  Group group_;
  Layout layout_;
};

}  // namespace twinrank::simulate
