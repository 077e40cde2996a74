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

/// Immutable values in host memory: an input, an output, or what a description reads.
/// Copies share their storage.
class Array {
 public:
  /// An empty float32 vector.
  Array() = default;
  /// Shares `storage`, which must hold `type.size_bytes()` aligned bytes and never change again.
  Array(const TensorType& type, std::shared_ptr<const std::byte> storage);

  /// Allocates, and has `fill` write every byte.
  static Array build(const TensorType& type, const std::function<void(std::span<std::byte>)>& fill);
  /// Rounds each value to `type.dtype`, which must be floating.
  static Array from_floats(const TensorType& type, std::span<const float> values);
  /// `type.dtype` must be an integer type that holds every value.
  static Array from_integers(const TensorType& type, std::span<const std::int64_t> values);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::span<const std::byte> bytes() const;
  const std::shared_ptr<const std::byte>& storage() const { return storage_; }

  /// An element by its row-major index. Exact, but for integers past 2^53.
  double number_at(std::int64_t index) const;
  /// An element of an integer array, by its row-major index.
  std::int64_t integer_at(std::int64_t index) const;
  std::vector<double> numbers() const;
  std::vector<std::int64_t> integers() const;

  /// Bit for bit: a NaN equals itself, and -0 differs from +0.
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
