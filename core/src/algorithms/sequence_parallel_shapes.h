#pragma once

// The output shapes of the functions in sequence_parallel.h, so that the catalogue can check inputs
// without running anything.

#include <cstdint>

#include "twinrank/core/algorithms/sequence_parallel.h"

namespace twinrank {

Shape split_sequence_shape(const Shape& x, int ranks, int axis, std::int64_t pad_size);
Shape gather_sequence_shape(const Shape& x, int ranks, int axis, std::int64_t pad_size);
Shape reshard_shape(const Shape& x, int ranks, const Reshard& how);

}  // namespace twinrank
