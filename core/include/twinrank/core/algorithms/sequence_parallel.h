#pragma once

// Sequence parallelism: conversions between a replicated tensor, a tensor sharded along one axis,
// and a tensor sharded along another. A "pad" is the number of zeros appended to an axis so that
// the group's size divides it. The functions throw InputError for a pad that does not fit.

#include <cstdint>

#include "twinrank/core/group.h"

namespace twinrank {

/// The smallest pad that makes `size` a multiple of `ranks`.
std::int64_t pad_for(std::int64_t size, int ranks);

/// Flattens and pads the replicated `x`, and returns this rank's shard, as FSDP shards a parameter.
Tensor shard_parameters(const Group& group, const Tensor& x);

/// Pads an axis of the replicated `x`, and returns this rank's shard, without communication. In a
/// group of one rank, the result is `x`, unpadded.
Tensor split_sequence(const Group& group, const Tensor& x, int axis, std::int64_t pad_size);

/// All-gathers the shards along an axis, and drops the pad. In a group of one rank, the result is
/// `x`. `split_sequence` and `gather_sequence` are each other's backward pass.
Tensor gather_sequence(const Group& group, const Tensor& x, int axis, std::int64_t pad_size);

struct Reshard {
  int scatter_axis = 2;
  int gather_axis = 1;
  /// `scatter_pad` is appended before the all-to-all, and `gather_pad` is dropped after it.
  std::int64_t scatter_pad = 0;
  std::int64_t gather_pad = 0;

  /// The resharding that undoes this one, which is also this one's backward pass.
  Reshard inverse() const { return {gather_axis, scatter_axis, gather_pad, scatter_pad}; }
};

/// An all-to-all that splits `scatter_axis` among the ranks, and concatenates the received parts
/// along `gather_axis`.
Tensor reshard(const Group& group, const Tensor& x, const Reshard& how);

}  // namespace twinrank
