#include "twinrank/core/array.h"

#include <cstring>
#include <utility>

#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank {
namespace {

using internal::refuse;

template <typename T>
T load(const Array& array, std::int64_t index) {
  if (index < 0 || index >= array.shape().elements()) {
    refuse("{} has no element {}", array.type(), index);
  }
  T value{};
  std::memcpy(&value, array.storage().get() + (index * sizeof value), sizeof value);
  return value;
}

template <typename Integer>
std::vector<std::int64_t> widened(const Array& array) {
  const auto* first = reinterpret_cast<const Integer*>(array.storage().get());
  return {first, first + array.shape().elements()};
}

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

}  // namespace

Array::Array(const TensorType& type, std::shared_ptr<const std::byte> storage)
    : type_(type), storage_(std::move(storage)) {}

Array Array::build(const TensorType& type, const std::function<void(std::span<std::byte>)>& fill) {
  internal::Storage storage = internal::allocate_bytes(type.size_bytes());
  fill({storage.get(), static_cast<std::size_t>(type.size_bytes())});
  return {type, std::move(storage)};
}

Array Array::from_floats(const TensorType& type, std::span<const float> values) {
  switch (type.dtype) {
    case DType::float32:
      return converted(type, values, [](float x) { return x; });
    case DType::bfloat16:
      return converted(type, values, portable::to_bfloat16);
    case DType::float16:
      return converted(type, values, portable::to_float16);
    case DType::float64:
      return converted(type, values, [](float x) { return double{x}; });
    case DType::int32:
    case DType::int64:
      break;
    case DType::int8:
    case DType::uint8:
      refuse("{} can only be moved; make it from its bytes, with build", type);
  }
  refuse("{} does not hold floating values; use from_integers", type);
}

Array Array::from_integers(const TensorType& type, std::span<const std::int64_t> values) {
  if (!is_integer(type.dtype)) refuse("{} does not hold integers; use from_floats", type);
  if (type.dtype == DType::int64) return converted(type, values, [](std::int64_t x) { return x; });
  return converted(type, values, [](std::int64_t x) {
    if (!std::in_range<std::int32_t>(x)) refuse("{} does not fit in int32; use int64", x);
    return static_cast<std::int32_t>(x);
  });
}

std::span<const std::byte> Array::bytes() const {
  return {storage_.get(), static_cast<std::size_t>(type_.size_bytes())};
}

double Array::number_at(std::int64_t index) const {
  switch (dtype()) {
    case DType::float32:
      return load<float>(*this, index);
    case DType::bfloat16:
      return portable::from_bfloat16(load<std::uint16_t>(*this, index));
    case DType::float16:
      return portable::from_float16(load<std::uint16_t>(*this, index));
    case DType::float64:
      return load<double>(*this, index);
    case DType::int8:
      return load<std::int8_t>(*this, index);
    case DType::uint8:
      return load<std::uint8_t>(*this, index);
    case DType::int32:
    case DType::int64:
      break;
  }
  return static_cast<double>(integer_at(index));
}

std::int64_t Array::integer_at(std::int64_t index) const {
  if (!is_integer(dtype())) refuse("{} does not hold integers; use number_at", type_);
  return dtype() == DType::int32 ? load<std::int32_t>(*this, index)
                                 : load<std::int64_t>(*this, index);
}

std::vector<double> Array::numbers() const {
  std::vector<double> values(shape().elements());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = number_at(i);
  return values;
}

std::vector<std::int64_t> Array::integers() const {
  if (!is_integer(dtype())) refuse("{} does not hold integers; use numbers", type_);
  return dtype() == DType::int32 ? widened<std::int32_t>(*this) : widened<std::int64_t>(*this);
}

bool Array::operator==(const Array& other) const {
  return type_ == other.type_ &&
         (bytes().empty() || storage_ == other.storage_ ||
          std::memcmp(storage_.get(), other.storage_.get(), bytes().size()) == 0);
}

}  // namespace twinrank
