// Array, an immutable tensor in host memory: building one from numbers, and reading its elements
// back, for every dtype.

#include "twinrank/core/array.h"

#include <cstring>
#include <utility>

#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank {
namespace {

using internal::refuse;
using internal::visit_integer;

template <typename T>
T load(const Array& array, std::int64_t index) {
  if (index < 0 || index >= array.shape().elements()) {
    refuse("{} has no element {}", array.type(), index);
  }
  T value{};
  std::memcpy(&value, array.storage().get() + (index * sizeof value), sizeof value);
  return value;
}

/// The elements of an array of `Integer`, as int64.
template <typename Integer>
std::vector<std::int64_t> widened(const Array& array) {
  const auto* first = reinterpret_cast<const Integer*>(array.storage().get());
  return {first, first + array.shape().elements()};
}

/// Builds an array from `convert(value)`, which must return the storage type of `type.dtype`.
template <typename From, typename Convert>
Array converted(const TensorType& type, std::span<const From> values, Convert convert) {
  if (std::ssize(values) != type.shape.elements()) {
    refuse("{} takes {} values, not {}", type, type.shape.elements(), values.size());
  }
  return Array::build(type, [&](std::span<std::byte> bytes) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto element = convert(values[i]);
      std::memcpy(&bytes[i * sizeof element], &element, sizeof element);
    }
  });
}

/// An array of `Integer` with these values. Throws InputError if one does not fit.
template <typename Integer>
Array narrowed(const TensorType& type, std::span<const std::int64_t> values) {
  return converted(type, values, [&](std::int64_t x) {
    if (!std::in_range<Integer>(x)) refuse("{} does not fit in {}; use int64", x, type.dtype);
    return static_cast<Integer>(x);
  });
}

}  // namespace

Array::Array(const TensorType& type, std::shared_ptr<const std::byte> storage)
    : type_(type), storage_(std::move(storage)) {}

Array Array::build(const TensorType& type, const std::function<void(std::span<std::byte>)>& fill) {
  internal::Storage storage = internal::allocate_bytes(type.size_bytes());
  fill({storage.get(), static_cast<std::size_t>(type.size_bytes())});
  return {type, std::move(storage)};
}

Array Array::from_floats(const TensorType& type, std::span<const float> values) {
  using namespace internal;
  const auto refuse_integers = [&]() -> Array {
    refuse("{} does not hold floating values; use from_integers", type);
  };
  const auto refuse_bytes = [&]() -> Array {
    refuse("{} can only be moved; make the array from its bytes, with Array::build", type);
  };
  return visit_dtype(
      type.dtype, [&](Float32) { return converted(type, values, [](float x) { return x; }); },
      [&](BFloat16) { return converted(type, values, portable::to_bfloat16); },
      [&](Float16) { return converted(type, values, portable::to_float16); },
      [&](Float8Format auto format) { return converted(type, values, codes_of(format).narrow); },
      [&](Float64) { return converted(type, values, [](float x) { return double{x}; }); },
      [&](Int32) { return refuse_integers(); }, [&](Int64) { return refuse_integers(); },
      [&](Int8) { return refuse_bytes(); }, [&](UInt8) { return refuse_bytes(); });
}

Array Array::from_integers(const TensorType& type, std::span<const std::int64_t> values) {
  if (!is_integer(type.dtype)) refuse("{} does not hold integers; use from_floats", type);
  return visit_integer(
      type.dtype, [&](internal::Int32) { return narrowed<std::int32_t>(type, values); },
      [&](internal::Int64) { return narrowed<std::int64_t>(type, values); });
}

std::span<const std::byte> Array::bytes() const {
  return {storage_.get(), static_cast<std::size_t>(type_.size_bytes())};
}

double Array::number_at(std::int64_t index) const {
  using namespace internal;
  return visit_dtype(
      dtype(), [&](Float32) -> double { return load<float>(*this, index); },
      [&](BFloat16) -> double {
        return portable::from_bfloat16(load<std::uint16_t>(*this, index));
      },
      [&](Float16) -> double { return portable::from_float16(load<std::uint16_t>(*this, index)); },
      [&](Float8Format auto format) -> double {
        return codes_of(format).widen(load<std::uint8_t>(*this, index));
      },
      [&](Float64) { return load<double>(*this, index); },
      [&](Int32) -> double { return load<std::int32_t>(*this, index); },
      [&](Int64) { return static_cast<double>(load<std::int64_t>(*this, index)); },
      [&](Int8) -> double { return load<std::int8_t>(*this, index); },
      [&](UInt8) -> double { return load<std::uint8_t>(*this, index); });
}

std::int64_t Array::integer_at(std::int64_t index) const {
  if (!is_integer(dtype())) refuse("{} does not hold integers; use number_at", type_);
  return visit_integer(
      dtype(), [&](internal::Int32) -> std::int64_t { return load<std::int32_t>(*this, index); },
      [&](internal::Int64) { return load<std::int64_t>(*this, index); });
}

std::vector<double> Array::numbers() const {
  std::vector<double> values(shape().elements());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = number_at(i);
  return values;
}

std::vector<std::int64_t> Array::integers() const {
  if (!is_integer(dtype())) refuse("{} does not hold integers; use numbers", type_);
  return visit_integer(
      dtype(), [&](internal::Int32) { return widened<std::int32_t>(*this); },
      [&](internal::Int64) { return widened<std::int64_t>(*this); });
}

bool Array::operator==(const Array& other) const {
  return type_ == other.type_ &&
         (bytes().empty() || storage_ == other.storage_ ||
          std::memcmp(storage_.get(), other.storage_.get(), bytes().size()) == 0);
}

}  // namespace twinrank
