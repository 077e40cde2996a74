#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "twinrank/core/dtype.h"

namespace twinrank {

/// The sizes of a row-major tensor. A negative axis counts from the end, as in NumPy.
class Shape {
 public:
  static constexpr int kMaxAxes = 8;
  /// This limit keeps a tensor's size in bytes, and sums of many such sizes, within 64 bits.
  static constexpr std::int64_t kMaxElements = std::int64_t{1} << 52;

  /// A scalar.
  Shape() = default;
  /// Throws InputError for a negative size, or for more than kMaxAxes or kMaxElements.
  Shape(std::initializer_list<std::int64_t> sizes);
  explicit Shape(std::span<const std::int64_t> sizes);

  int axes() const { return axes_; }
  std::span<const std::int64_t> sizes() const { return std::span(sizes_).first(axes_); }
  bool has_axis(std::int64_t axis) const { return axis >= -axes_ && axis < axes_; }
  /// Turns a negative axis into its index from the front. Throws InputError if it is out of range.
  int from_front(int axis) const {
    if (!has_axis(axis)) refuse_axis(axis);
    return axis < 0 ? axis + axes_ : axis;
  }
  std::int64_t operator[](int axis) const { return sizes_[from_front(axis)]; }

  std::int64_t elements() const { return elements_between(0, axes_); }
  /// The product of the sizes of axes [first, last).
  std::int64_t elements_between(int first, int last) const {
    std::int64_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= sizes_[axis];
    return product;
  }

  /// A copy in which one axis has another size.
  Shape with(int axis, std::int64_t size) const;
  /// Copies with a new first axis, and with the first axis removed.
  Shape with_leading(std::int64_t size) const;
  Shape without_leading() const;

  bool operator==(const Shape&) const = default;

 private:
  [[noreturn]] void refuse_axis(int axis) const;

  std::array<std::int64_t, kMaxAxes> sizes_{};
  int axes_ = 0;
};

/// A tensor's dtype and shape.
struct TensorType {
  DType dtype = DType::float32;
  Shape shape;

  std::int64_t size_bytes() const { return shape.elements() * element_bytes(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// "[2, 3]"
std::string to_string(const Shape& shape);
/// "float32[2, 3]"
std::string to_string(const TensorType& type);

}  // namespace twinrank
