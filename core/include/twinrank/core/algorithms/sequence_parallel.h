#pragma once

// Moves a tensor between being whole, sharded along one axis, and sharded along another.
// A pad is a number of zeros at the end of an axis, which make it divide among the ranks.
// Each function throws InputError for a pad that does not fit.

#include <cstdint>

#include "twinrank/core/group.h"

namespace twinrank {

/// The least pad that makes `size` divide among `ranks`.
std::int64_t pad_for(std::int64_t size, int ranks);

/// This rank's share of `x`, flattened and padded.
Tensor shard_parameters(const Group& group, const Tensor& x);

/// Pads an axis, and keeps this rank's part of it. A group of one returns `x` unpadded.
Tensor split_sequence(const Group& group, const Tensor& x, int axis, std::int64_t pad_size);

/// Joins the members' parts along an axis, and drops the pad. A group of one returns `x`.
/// Each of these two is the other's backward pass.
Tensor gather_sequence(const Group& group, const Tensor& x, int axis, std::int64_t pad_size);

struct Reshard {
  int scatter_axis = 2;
  int gather_axis = 1;
  /// Added before, and dropped after.
  std::int64_t scatter_pad = 0;
  std::int64_t gather_pad = 0;

  /// What undoes it, and so also its backward pass.
  Reshard inverse() const { return {gather_axis, scatter_axis, gather_pad, scatter_pad}; }
};

/// An all-to-all that splits one axis among the members, and joins what arrives along another.
Tensor reshard(const Group& group, const Tensor& x, const Reshard& how);

}  // namespace twinrank
