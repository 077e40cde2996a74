#include "twinrank/core/algorithms/sequence_parallel.h"

#include <algorithm>
#include <vector>

#include "sequence_parallel_shapes.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using internal::refuse;

Shape padded_part(const Shape& whole, int ranks, int axis, std::int64_t pad_size) {
  const std::int64_t size = whole[axis];
  if (pad_size < 0 || pad_size > Shape::kMaxElements || (size + pad_size) % ranks != 0) {
    refuse("a pad of {} does not make the {} of axis {} divide among {} ranks; use a pad of {}",
           pad_size, size, axis, ranks, pad_for(size, ranks));
  }
  return whole.with(axis, (size + pad_size) / ranks);
}

Shape joined_parts(const Shape& part, int ranks, int axis, std::int64_t pad_size) {
  const std::int64_t size = Shape{part[axis], ranks}.elements();
  if (pad_size < 0 || pad_size > size) {
    refuse("a pad of {} does not fit in the {} that {} ranks hold of axis {}; use 0 to {}",
           pad_size, size, ranks, axis, size);
  }
  return part.with(axis, size - pad_size);
}

/// [all before the axis, all from it on]
Shape around(const Shape& shape, int axis) {
  const int front = shape.from_front(axis);
  return {shape.elements_between(0, front), shape.elements_between(front, shape.axes())};
}

/// `stacked` holds each member's part, one after another.
Tensor join_along(const Tensor& stacked, const Shape& part, int ranks, int axis,
                  std::int64_t pad_size) {
  const std::int64_t kept = joined_parts(part, ranks, axis, pad_size)[axis];
  const Tensor joined = swap_leading_axes(reshape(stacked, around(part, axis).with_leading(ranks)));
  return slice(reshape(joined, part.with(axis, part[axis] * ranks)), axis, 0, kept);
}

}  // namespace

std::int64_t pad_for(std::int64_t size, int ranks) { return (ranks - (size % ranks)) % ranks; }

Shape split_sequence_shape(const Shape& x, int ranks, int axis, std::int64_t pad_size) {
  return padded_part(x, ranks, axis, ranks == 1 ? 0 : pad_size);
}

Shape gather_sequence_shape(const Shape& x, int ranks, int axis, std::int64_t pad_size) {
  return joined_parts(x, ranks, axis, ranks == 1 ? 0 : pad_size);
}

Shape reshard_shape(const Shape& x, int ranks, const Reshard& how) {
  return joined_parts(padded_part(x, ranks, how.scatter_axis, how.scatter_pad), ranks,
                      how.gather_axis, how.gather_pad);
}

Tensor shard_parameters(const Group& group, const Tensor& x) {
  const std::int64_t size = x.shape().elements();
  return split_sequence(group, reshape(x, {size}), 0, pad_for(size, group.size()));
}

Tensor split_sequence(const Group& group, const Tensor& x, int axis, std::int64_t pad_size) {
  const std::int64_t size = split_sequence_shape(x.shape(), group.size(), axis, pad_size)[axis];
  // Only a part that runs past the end is padded, so the whole is never copied.
  const std::int64_t begin = std::min(group.index() * size, x.dim(axis));
  const std::int64_t present = std::min(size, x.dim(axis) - begin);
  return pad(slice(x, axis, begin, present), axis, size - present);
}

Tensor gather_sequence(const Group& group, const Tensor& x, int axis, std::int64_t pad_size) {
  if (group.size() == 1) return x;
  return join_along(group.all_gather(reshape(x, around(x.shape(), axis))), x.shape(), group.size(),
                    axis, pad_size);
}

Tensor reshard(const Group& group, const Tensor& x, const Reshard& how) {
  const int ranks = group.size();
  const Shape part = padded_part(x.shape(), ranks, how.scatter_axis, how.scatter_pad);
  const Shape cut = around(part, how.scatter_axis);
  const std::vector<std::int64_t> one_each(ranks, 1);
  Tensor parts = swap_leading_axes(
      reshape(pad(x, how.scatter_axis, how.scatter_pad), {cut[0], ranks, cut[1]}));
  parts = group.all_to_all(parts, one_each, one_each);
  return join_along(parts, part, ranks, how.gather_axis, how.gather_pad);
}

}  // namespace twinrank
