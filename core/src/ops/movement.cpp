// The operations in ops.h that only rearrange elements. Each returns a view where it can, and
// otherwise queues one op::Copy. A copy is a list of pieces, each like a cudaMemcpy2D: `runs`
// contiguous runs of bytes, whose starts are a pitch apart.

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/call.h"
#include "ops/fill.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using internal::Call;

/// A tensor viewed as [outer, size, inner], where `size` is the length of one chosen axis.
/// `stride_bytes` is the distance between consecutive indices of that axis.
struct AxisLayout {
  std::int64_t outer;
  std::int64_t size;
  std::int64_t stride_bytes;

  std::int64_t run_bytes() const { return size * stride_bytes; }
};

AxisLayout layout_along(const Call& call, const TensorType& type, int axis) {
  const Shape& shape = type.shape;
  call.require(shape.has_axis(axis), "{} has no axis {}", type, axis);
  const int front = shape.from_front(axis);
  return {shape.elements_between(0, front), shape[front],
          shape.elements_between(front + 1, shape.axes()) * element_bytes(type.dtype)};
}

Tensor submit_copy(Call& call, op::Copy copy, const TensorType& type) {
  Tensor out = call.allocate(type);
  copy.out = call.use(out);
  call.submit(std::move(copy));
  return out;
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape, Site site) {
  const Call call("reshape", x, site);
  call.require(shape.elements() == x.shape().elements(), "{} has {} elements, but {} has {}",
               x.type(), x.shape().elements(), shape, shape.elements());
  return Call::view(x, shape, /*offset_bytes=*/0);
}

Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t length, Site site) {
  Call call("slice", x, site);
  const AxisLayout from = layout_along(call, x.type(), axis);
  call.require(begin >= 0 && length >= 0 && length <= from.size - begin,
               "{} elements from index {} do not lie within axis {} of {}", length, begin, axis,
               x.type());
  const Shape shape = x.shape().with(axis, length);
  if (shape.elements() == 0) return Call::view(x, shape, /*offset_bytes=*/0);
  // The slice is contiguous if the axes before `axis` have size 1, or if the whole axis is taken.
  if (from.outer == 1 || length == from.size) {
    return Call::view(x, shape, begin * from.stride_bytes);
  }
  const op::Copy::Piece piece{.from_bytes = begin * from.stride_bytes,
                              .run_bytes = length * from.stride_bytes,
                              .runs = from.outer,
                              .from_pitch_bytes = from.run_bytes(),
                              .to_pitch_bytes = length * from.stride_bytes};
  return submit_copy(call, {.sources = {call.use(x)}, .pieces = {piece}}, {x.dtype(), shape});
}

Tensor repeat(const Tensor& x, std::int64_t count, Site site) {
  Call call("repeat", x, site);
  call.require(count >= 0, "the count is {}, but must be 0 or more", count);
  const std::int64_t size_bytes = x.type().size_bytes();
  const op::Copy::Piece piece{.run_bytes = size_bytes, .runs = count, .to_pitch_bytes = size_bytes};
  return submit_copy(call, {.sources = {call.use(x)}, .pieces = {piece}},
                     {x.dtype(), x.shape().with_leading(count)});
}

Tensor concat(const std::vector<Tensor>& parts, int axis, Site site) {
  Call call("concat", parts.empty() ? Tensor{} : parts.front(), site);
  const TensorType& first = parts.front().type();
  op::Copy copy;
  std::int64_t size = 0;
  for (const Tensor& part : parts) {
    call.require_given("a part", part);
    const AxisLayout from = layout_along(call, part.type(), axis);
    call.require_type("a part", part, {first.dtype, first.shape.with(axis, from.size)});
    copy.pieces.push_back({.source = static_cast<int>(copy.sources.size()),
                           .to_bytes = size * from.stride_bytes,
                           .run_bytes = from.run_bytes(),
                           .runs = from.outer,
                           .from_pitch_bytes = from.run_bytes()});
    copy.sources.push_back(call.use(part));
    size += from.size;
  }
  if (parts.size() == 1) return parts.front();
  // The output's pitch is known only now that every part's size has been added up.
  const TensorType joined{first.dtype, first.shape.with(axis, size)};
  const std::int64_t pitch_bytes = layout_along(call, joined, axis).run_bytes();
  for (op::Copy::Piece& piece : copy.pieces) piece.to_pitch_bytes = pitch_bytes;
  return submit_copy(call, std::move(copy), joined);
}

Tensor swap_leading_axes(const Tensor& x, Site site) {
  Call call("swap_leading_axes", x, site);
  // x is treated as a [rows, columns] matrix, whose cells hold all the remaining axes.
  const auto [rows, columns, cell_bytes] = layout_along(call, x.type(), 1);
  const Shape shape = x.shape().without_leading().with(0, rows).with_leading(columns);
  if (rows == 1 || columns == 1 || shape.elements() == 0) {
    return Call::view(x, shape, /*offset_bytes=*/0);
  }
  // Each piece copies one row or one column. Choosing the shorter side gives the fewest pieces.
  op::Copy copy{.sources = {call.use(x)}};
  for (std::int64_t i = 0; i < std::min(rows, columns); ++i) {
    if (rows < columns) {
      // Row i of x becomes column i of the result.
      copy.pieces.push_back({.from_bytes = i * columns * cell_bytes,
                             .to_bytes = i * cell_bytes,
                             .run_bytes = cell_bytes,
                             .runs = columns,
                             .from_pitch_bytes = cell_bytes,
                             .to_pitch_bytes = rows * cell_bytes});
    } else {
      // Column i of x becomes row i of the result.
      copy.pieces.push_back({.from_bytes = i * cell_bytes,
                             .to_bytes = i * rows * cell_bytes,
                             .run_bytes = cell_bytes,
                             .runs = rows,
                             .from_pitch_bytes = columns * cell_bytes,
                             .to_pitch_bytes = cell_bytes});
    }
  }
  return submit_copy(call, std::move(copy), {x.dtype(), shape});
}

Tensor pad(const Tensor& x, int axis, std::int64_t count, Site site) {
  Call call("pad", x, site);
  call.require(x.shape().has_axis(axis) && count >= 0, "axis {} of {} cannot take a pad of {}",
               axis, x.type(), count);
  if (count == 0) return x;
  require_fillable(call, x.type());
  const Tensor zeros = call.allocate({x.dtype(), x.shape().with(axis, count)});
  call.submit(op::Fill{.value = 0, .out = call.use(zeros)});
  return concat({x, zeros}, axis, site);
}

Tensor gather_segments(const Tensor& x, std::span<const std::int64_t> lengths,
                       std::span<const std::int64_t> order, Site site) {
  Call call("gather_segments", x, site);
  const AxisLayout from = layout_along(call, x.type(), 0);
  call.require_partition("lengths", lengths, from.size);
  std::vector<std::int64_t> starts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), std::int64_t{0});

  op::Copy copy{.sources = {call.use(x)}};
  copy.pieces.reserve(order.size());
  std::int64_t rows = 0;
  for (const std::int64_t segment : order) {
    call.require(segment >= 0 && segment < std::ssize(lengths),
                 "order names segment {}, but there are only {} segments", segment, lengths.size());
    if (lengths[segment] == 0) continue;
    copy.pieces.push_back({.from_bytes = starts[segment] * from.stride_bytes,
                           .to_bytes = rows * from.stride_bytes,
                           .run_bytes = lengths[segment] * from.stride_bytes});
    rows += lengths[segment];
  }
  return submit_copy(call, std::move(copy), {x.dtype(), x.shape().with(0, rows)});
}

}  // namespace twinrank
