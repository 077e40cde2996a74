// Splits, all-gathers and all-to-alls along any axis of a tensor. The collectives work only on the
// first axis, so these functions reshape and transpose around them. A "pad" is the number of zeros
// appended to an axis so that the group's size divides it.

#include "twinrank/core/algorithms/sequence_parallel.h"

#include <algorithm>
#include <vector>

#include "sequence_parallel_shapes.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using internal::refuse;

/// The shape of one rank's shard, after padding `axis` of the whole tensor.
Shape shard_shape(const Shape& whole, int ranks, int axis, std::int64_t pad_size) {
  const std::int64_t size = whole[axis];
  if (pad_size < 0 || pad_size > Shape::kMaxElements || (size + pad_size) % ranks != 0) {
    refuse(
        "a pad of {} does not make the size {} of axis {} divide among {} ranks; use a pad of {}",
        pad_size, size, axis, ranks, pad_for(size, ranks));
  }
  return whole.with(axis, (size + pad_size) / ranks);
}

/// The shape of all ranks' shards concatenated along `axis`, after dropping the pad.
Shape gathered_shape(const Shape& part, int ranks, int axis, std::int64_t pad_size) {
  // Multiplying through Shape checks the product for overflow.
  const std::int64_t size = Shape{part[axis], ranks}.elements();
  if (pad_size < 0 || pad_size > size) {
    refuse("a pad of {} exceeds the total size {} that {} ranks hold of axis {}; use 0 to {}",
           pad_size, size, ranks, axis, size);
  }
  return part.with(axis, size - pad_size);
}

/// Flattens to two axes: the axes before `axis`, and the axes from `axis` on.
Shape flatten_around(const Shape& shape, int axis) {
  const int front = shape.from_front(axis);
  return {shape.elements_between(0, front), shape.elements_between(front, shape.axes())};
}

/// Concatenates the ranks' shards along `axis`, and drops the pad. `stacked` is what a collective
/// returns: one shard of shape `part` for each rank, along a leading axis.
Tensor join_along(const Tensor& stacked, const Shape& part, int ranks, int axis,
                  std::int64_t pad_size) {
  const std::int64_t kept = gathered_shape(part, ranks, axis, pad_size)[axis];
  const Tensor joined =
      swap_leading_axes(reshape(stacked, flatten_around(part, axis).with_leading(ranks)));
  return slice(reshape(joined, part.with(axis, part[axis] * ranks)), axis, 0, kept);
}

}  // namespace

std::int64_t pad_for(std::int64_t size, int ranks) { return (ranks - (size % ranks)) % ranks; }

// In a group of one rank, a split or a gather returns its input, so the pad is ignored.
Shape split_sequence_shape(const Shape& x, int ranks, int axis, std::int64_t pad_size) {
  return shard_shape(x, ranks, axis, ranks == 1 ? 0 : pad_size);
}

Shape gather_sequence_shape(const Shape& x, int ranks, int axis, std::int64_t pad_size) {
  return gathered_shape(x, ranks, axis, ranks == 1 ? 0 : pad_size);
}

Shape reshard_shape(const Shape& x, int ranks, const Reshard& how) {
  return gathered_shape(shard_shape(x, ranks, how.scatter_axis, how.scatter_pad), ranks,
                        how.gather_axis, how.gather_pad);
}

Tensor shard_parameters(const Group& group, const Tensor& x) {
  const std::int64_t size = x.shape().elements();
  return split_sequence(group, reshape(x, {size}), 0, pad_for(size, group.size()));
}

Tensor split_sequence(const Group& group, const Tensor& x, int axis, std::int64_t pad_size) {
  const std::int64_t size = split_sequence_shape(x.shape(), group.size(), axis, pad_size)[axis];
  // Slicing before padding avoids a padded copy of the whole tensor.
  const std::int64_t begin = std::min(group.index() * size, x.dim(axis));
  const std::int64_t present = std::min(size, x.dim(axis) - begin);
  return pad(slice(x, axis, begin, present), axis, size - present);
}

Tensor gather_sequence(const Group& group, const Tensor& x, int axis, std::int64_t pad_size) {
  if (group.size() == 1) return x;
  return join_along(group.all_gather(reshape(x, flatten_around(x.shape(), axis))), x.shape(),
                    group.size(), axis, pad_size);
}

Tensor reshard(const Group& group, const Tensor& x, const Reshard& how) {
  const int ranks = group.size();
  const Shape part = shard_shape(x.shape(), ranks, how.scatter_axis, how.scatter_pad);
  const Shape flat_part = flatten_around(part, how.scatter_axis);
  const std::vector<std::int64_t> one_row_each(ranks, 1);
  // The all-to-all splits its first axis, so each receiver's part is moved to the front.
  Tensor parts = swap_leading_axes(
      reshape(pad(x, how.scatter_axis, how.scatter_pad), {flat_part[0], ranks, flat_part[1]}));
  parts = group.all_to_all(parts, one_row_each, one_row_each);
  return join_along(parts, part, ranks, how.gather_axis, how.gather_pad);
}

}  // namespace twinrank
