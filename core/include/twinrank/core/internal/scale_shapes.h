#pragma once

// Which scaling a user's tensor of scales stands for. Libraries store the same scales in several
// shapes: torch._scaled_mm, for one, takes a weight's row scales as [1, N].

#include <optional>

#include "twinrank/core/float8.h"

namespace twinrank::internal {

/// For activations [..., K], whose leading axes are all rows. Their scales are one element, or have
/// a row for each of those rows, with the leading axes kept or flattened.
std::optional<Scaling> activation_scaling(const Shape& x, const Shape& scales);

/// For a weight [N, K]. The shape [1, N] can stand for rows or for one row of blocks, and is read
/// like the activations' scales.
std::optional<Scaling> weight_scaling(const Shape& weight, const Shape& scales, Scaling x_scaling);

}  // namespace twinrank::internal
