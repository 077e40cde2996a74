// Reads and prints single elements of arrays, and measures distances in units in the last place
// (ulps).

#include "judge/elements.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "judge/roundoff.h"

namespace twinrank::validate {
namespace {

/// Maps an element to an integer that rises by 1 from each value of the type to the next. Floats
/// store a sign and a magnitude, and the magnitude's bits are already in ascending order.
std::int64_t ordinal_at(const Array& array, std::int64_t index) {
  if (is_integer(array.dtype())) return array.integer_at(index);
  if (!is_float(array.dtype())) return static_cast<std::int64_t>(array.number_at(index));
  const internal::NumberFormat& format = internal::format_of(array.dtype());
  const std::uint64_t sign = std::uint64_t{1} << (format.exponent_bits + format.mantissa_bits);
  const std::uint64_t bits = bits_at(array, index);
  const auto magnitude = static_cast<std::int64_t>(bits & ~sign);
  return (bits & sign) == 0 ? magnitude : -magnitude;
}

bool fits_in_float32(DType dtype) { return dtype == DType::float32 || is_narrow_float(dtype); }

}  // namespace

std::uint64_t bits_at(const Array& array, std::int64_t index) {
  const std::int64_t size_bytes = element_bytes(array.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, &array.bytes()[index * size_bytes], size_bytes);
  return bits;
}

std::string number_text(DType dtype, double value) {
  return fits_in_float32(dtype) ? fmt::to_string(static_cast<float>(value)) : fmt::to_string(value);
}

std::string number_text(const Array& array, std::int64_t index) {
  if (is_integer(array.dtype())) return fmt::to_string(array.integer_at(index));
  return number_text(array.dtype(), array.number_at(index));
}

std::string text_with_bits(const Array& array, std::int64_t index) {
  if (is_integer(array.dtype())) return number_text(array, index);
  return fmt::format("{} (0x{:0{}x})", number_text(array, index), bits_at(array, index),
                     2 * element_bytes(array.dtype()));
}

std::optional<std::uint64_t> ulps_between(const Array& a, std::int64_t a_index, const Array& b,
                                          std::int64_t b_index) {
  if (!std::isfinite(a.number_at(a_index)) || !std::isfinite(b.number_at(b_index)))
    return std::nullopt;
  const auto [low, high] = std::minmax({ordinal_at(a, a_index), ordinal_at(b, b_index)});
  return static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
}

std::optional<std::uint64_t> ulps_from(const Array& array, std::int64_t index, double value) {
  const DType dtype = array.dtype();
  if (!is_float(dtype)) {
    const double distance = std::round(std::abs(array.number_at(index) - value));
    // A distance that is NaN, or too large for a uint64, cannot be reported.
    constexpr double kUint64Limit = 0x1p64;
    if (distance < kUint64Limit) return static_cast<std::uint64_t>(distance);
    return std::nullopt;
  }
  const Array rounded = fits_in_float32(dtype)
                            ? Array::from_floats({dtype, {}}, std::array{static_cast<float>(value)})
                            : float64_array({}, std::array{value});
  return ulps_between(array, index, rounded, 0);
}

Array float64_array(const Shape& shape, std::span<const double> values) {
  return Array::build({DType::float64, shape}, [&](std::span<std::byte> bytes) {
    std::ranges::copy(std::as_bytes(values), bytes.begin());
  });
}

std::vector<std::int64_t> coordinates(const Shape& shape, std::int64_t index) {
  std::vector<std::int64_t> indices(shape.axes());
  for (int axis = shape.axes() - 1; axis >= 0; --axis) {
    indices[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return indices;
}

}  // namespace twinrank::validate
