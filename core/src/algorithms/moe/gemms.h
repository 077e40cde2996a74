#pragma once

// The three GEMMs of an expert's linear layer (fprop, dgrad and wgrad), in the tokens' own type or
// in FP8.

#include <cstdint>
#include <memory>
#include <vector>

#include "twinrank/core/algorithms/linear.h"

namespace twinrank::moe {

/// A matrix as a GEMM takes it. In FP8 it has a scale for each 1 x 128, and otherwise no scales.
struct GemmOperand {
  Tensor values;
  Tensor scales;
};

class ExpertGemms {
 public:
  /// Expert i takes the next `expert_rows[i]` rows. With an empty list, the weights have no axis of
  /// experts, and take all the rows. Activations have the type `dtype` between the GEMMs.
  static std::shared_ptr<const ExpertGemms> make(bool fp8, std::vector<std::int64_t> expert_rows,
                                                 DType dtype);
  virtual ~ExpertGemms() = default;

  /// Prepares rows for `fprop` or `dgrad`, which sum over features.
  virtual GemmOperand by_features(Tensor rows) const = 0;
  /// Prepares rows for `wgrad`, which sums over tokens. They may come from `by_features`.
  virtual GemmOperand by_tokens(const GemmOperand& rows) const = 0;

  virtual Tensor fprop(const Linear& layer, const GemmOperand& x) const = 0;
  /// Adds the input's gradient to the optional float32 `sum`, and rounds to `dtype`.
  virtual Tensor dgrad(const Linear& layer, const GemmOperand& grad_y, Tensor sum,
                       DType dtype) const = 0;
  /// `x` comes from `by_tokens`.
  virtual Linear wgrad(const Linear& layer, const GemmOperand& x, const Tensor& grad_y) const = 0;
};

/// DeepSeek-V3's recipe for activations and their gradients: e4m3, with a scale for each 1 x 128.
/// The scales are powers of two, so that requantising along the other axis loses almost nothing.
Float8Tensor quantize_rows(const Tensor& rows);

}  // namespace twinrank::moe
