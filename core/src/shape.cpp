// Shape: the limits on a tensor's sizes, shapes derived from others, and their text.

#include "twinrank/core/shape.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "twinrank/core/internal/format.h"

namespace twinrank {

using internal::refuse;

Shape::Shape(std::initializer_list<std::int64_t> sizes) : Shape(std::span(sizes)) {}

Shape::Shape(std::span<const std::int64_t> sizes) : axes_(static_cast<int>(sizes.size())) {
  if (sizes.size() > kMaxAxes) {
    refuse("shape [{}] has {} axes, and the limit is {}; merge some axes", fmt::join(sizes, ", "),
           sizes.size(), kMaxAxes);
  }
  // An axis of size 0 counts as 1 here, so that the product of any subset of the axes is within the
  // limit too.
  double extent = 1;
  for (const std::int64_t size : sizes) {
    if (size < 0) refuse("shape [{}] has a negative size", fmt::join(sizes, ", "));
    extent *= static_cast<double>(std::max<std::int64_t>(size, 1));
  }
  if (extent > static_cast<double>(kMaxElements)) {
    refuse("shape [{}] has more than 2^52 elements; use smaller sizes", fmt::join(sizes, ", "));
  }
  std::ranges::copy(sizes, sizes_.begin());
}

void Shape::refuse_axis(int axis) const {
  refuse("shape {} has no axis {}; reshape the tensor", *this, axis);
}

Shape Shape::with(int axis, std::int64_t size) const {
  auto changed = sizes_;
  changed[from_front(axis)] = size;
  return Shape(std::span(changed).first(axes_));
}

Shape Shape::with_leading(std::int64_t size) const {
  std::array<std::int64_t, kMaxAxes + 1> longer{size};
  std::ranges::copy(sizes(), longer.begin() + 1);
  return Shape(std::span(longer).first(axes_ + 1));
}

// `from_front` throws for a scalar, which has no axis to remove.
Shape Shape::without_leading() const { return Shape(sizes().subspan(from_front(0) + 1)); }

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.sizes(), ", "));
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", type.dtype, type.shape);
}

}  // namespace twinrank
