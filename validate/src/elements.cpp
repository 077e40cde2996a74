#include "elements.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

namespace twinrank::validate {
namespace {

/// A number that rises by one from each value of the type to the next.
std::int64_t ordinal_at(const Array& array, std::int64_t index) {
  if (is_integer(array.dtype())) return array.integer_at(index);
  const std::uint64_t sign = std::uint64_t{1} << ((8 * element_bytes(array.dtype())) - 1);
  const std::uint64_t bits = bits_at(array, index);
  const auto magnitude = static_cast<std::int64_t>(bits & ~sign);
  return (bits & sign) == 0 ? magnitude : -magnitude;
}

}  // namespace

std::uint64_t bits_at(const Array& array, std::int64_t index) {
  const std::int64_t size_bytes = element_bytes(array.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, &array.bytes()[index * size_bytes], size_bytes);
  return bits;
}

std::string number_text(const Array& array, std::int64_t index) {
  if (is_integer(array.dtype())) return fmt::to_string(array.integer_at(index));
  const double number = array.number_at(index);
  return array.dtype() == DType::float64 ? fmt::to_string(number)
                                         : fmt::to_string(static_cast<float>(number));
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

std::vector<std::int64_t> coordinates(const Shape& shape, std::int64_t index) {
  std::vector<std::int64_t> place(shape.axes());
  for (int axis = shape.axes() - 1; axis >= 0; index /= shape[axis--]) {
    place[axis] = index % shape[axis];
  }
  return place;
}

}  // namespace twinrank::validate
