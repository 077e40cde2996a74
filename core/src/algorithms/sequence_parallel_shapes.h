#pragma once

// The shapes that the functions of sequence_parallel.h give, among that many ranks.

#include <cstdint>

#include "twinrank/core/algorithms/sequence_parallel.h"

namespace twinrank {

Shape split_sequence_shape(const Shape& x, int ranks, int axis, std::int64_t pad_size);
Shape gather_sequence_shape(const Shape& x, int ranks, int axis, std::int64_t pad_size);
Shape reshard_shape(const Shape& x, int ranks, const Reshard& how);

}  // namespace twinrank
