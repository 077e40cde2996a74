#include "twinrank/core/internal/scale_shapes.h"

namespace twinrank::internal {

std::optional<Scaling> activation_scaling(const Shape& x, const Shape& scales) {
  const int leading = x.axes() - 1;
  const Shape matrix{x.elements_between(0, leading), x[-1]};
  if (scales.elements() == 1) return Scaling::tensorwise;
  if (scales == Shape(x.sizes().first(leading)) || scales == Shape{matrix[0]}) {
    return Scaling::rowwise;
  }
  for (const Scaling scaling : {Scaling::rowwise, Scaling::blockwise_1x128}) {
    if (scales == scales_shape(x, scaling) || scales == scales_shape(matrix, scaling))
      return scaling;
  }
  return std::nullopt;
}

std::optional<Scaling> weight_scaling(const Shape& weight, const Shape& scales, Scaling x_scaling) {
  const bool fits_blocks = scales == scales_shape(weight, Scaling::blockwise_128x128);
  if (fits_blocks && x_scaling == Scaling::blockwise_1x128) return Scaling::blockwise_128x128;
  if (const std::optional<Scaling> scaling = activation_scaling(weight, scales)) return scaling;
  if (scales == Shape{1, weight[0]}) return Scaling::rowwise;
  return fits_blocks ? std::optional(Scaling::blockwise_128x128) : std::nullopt;
}

}  // namespace twinrank::internal
