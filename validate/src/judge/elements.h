#pragma once

// Reads and prints single elements of arrays, for reports. Indices are flat and row-major.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/array.h"

namespace twinrank::validate {

std::uint64_t bits_at(const Array& array, std::int64_t index);

/// The shortest text that identifies the value in float32, or in `dtype` if that type is wider.
std::string number_text(DType dtype, double value);
std::string number_text(const Array& array, std::int64_t index);
/// For example, "0.5 (0x3f000000)". Integers are printed without their bits.
std::string text_with_bits(const Array& array, std::int64_t index);

/// The distance in units in the last place between two elements of the same type. Neighbouring
/// values are 1 apart. Returns nothing if either element is not finite.
std::optional<std::uint64_t> ulps_between(const Array& a, std::int64_t a_index, const Array& b,
                                          std::int64_t b_index);
/// The same distance, from an element to `value` rounded to the array's type.
std::optional<std::uint64_t> ulps_from(const Array& array, std::int64_t index, double value);

/// `values` has one entry for each element of `shape`.
Array float64_array(const Shape& shape, std::span<const double> values);

/// Converts a flat index to one index for each axis.
std::vector<std::int64_t> coordinates(const Shape& shape, std::int64_t index);

}  // namespace twinrank::validate
