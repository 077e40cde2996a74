#pragma once

// Single elements of arrays, for reports.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/core/array.h"

namespace twinrank::validate {

std::uint64_t bits_at(const Array& array, std::int64_t index);

/// The shortest text that tells the value from its neighbours in float32, or in a wider type.
std::string number_text(const Array& array, std::int64_t index);
/// "0.5 (0x3f000000)". An integer has no need of its bits.
std::string text_with_bits(const Array& array, std::int64_t index);

/// How many values of their one type lie between two finite elements, counting one end.
std::optional<std::uint64_t> ulps_between(const Array& a, std::int64_t a_index, const Array& b,
                                          std::int64_t b_index);

/// Of a row-major index.
std::vector<std::int64_t> coordinates(const Shape& shape, std::int64_t index);

}  // namespace twinrank::validate
