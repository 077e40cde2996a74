#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/shape.h"

namespace twinrank {

/// An immutable, row-major tensor in host memory: an input or output of a run, or the result of
/// `read`. Copies of an Array share their storage. A misuse throws InputError.
class Array {
 public:
  /// An empty float32 vector.
  Array() = default;
  /// Shares `storage`, which must hold `type.size_bytes()` aligned bytes and never change again.
  Array(const TensorType& type, std::shared_ptr<const std::byte> storage);

  /// Allocates an array, and calls `fill`, which must write every byte.
  static Array build(const TensorType& type, const std::function<void(std::span<std::byte>)>& fill);
  /// Rounds each value to `type.dtype`, which must be a floating-point type.
  static Array from_floats(const TensorType& type, std::span<const float> values);
  /// `type.dtype` must be an integer type that holds every value.
  static Array from_integers(const TensorType& type, std::span<const std::int64_t> values);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::span<const std::byte> bytes() const;
  const std::shared_ptr<const std::byte>& storage() const { return storage_; }

  /// The element at a row-major index, of any type. Only integers beyond 2^53 are rounded.
  double number_at(std::int64_t index) const;
  /// The element at a row-major index. The array must be int32 or int64.
  std::int64_t integer_at(std::int64_t index) const;
  /// All elements, as `number_at` and `integer_at` give them.
  std::vector<double> numbers() const;
  std::vector<std::int64_t> integers() const;

  /// Compares types, shapes and bits: a NaN equals an identical NaN, and -0 differs from +0.
  bool operator==(const Array& other) const;

 private:
  TensorType type_{DType::float32, {0}};
  std::shared_ptr<const std::byte> storage_;
};

template <typename T>
using Named = std::map<std::string, T, std::less<>>;

using Arrays = Named<Array>;
using TensorTypes = Named<TensorType>;

}  // namespace twinrank
