#pragma once

// Builders of test arrays, and matchers for arrays and for error messages.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <ostream>
#include <string>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/core/error.h"

namespace twinrank {

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name.
void PrintTo(const Array& array, std::ostream* out);

namespace test {

/// Every floating-point type that the kernels compute with (a "working float"). The list comes from
/// the table of formats, so that the tests cover a new format at once.
inline constexpr auto kFloatTypes = [] {
  const auto is_working = [](const auto& format) { return is_working_float(format.dtype); };
  std::array<DType, std::ranges::count_if(internal::kNumberFormats, is_working)> types{};
  std::size_t count = 0;
  for (const internal::NumberFormat& format : internal::kNumberFormats) {
    if (is_working(format)) types.at(count++) = format.dtype;
  }
  return types;
}();

Array floats(const Shape& shape, const std::vector<float>& values, DType dtype = DType::float32);
Array integers(const Shape& shape, const std::vector<std::int64_t>& values,
               DType dtype = DType::int64);

/// Roughly normal values, seeded by the name and the number of elements.
Array random_array(std::string_view name, const TensorType& type, float deviation = 1);

/// Like `random_array`, but about `count` elements are edge cases: signed zeros, subnormals, huge
/// values, infinities and NaN.
Array edge_case_array(std::string_view name, const TensorType& type, int count);

/// Succeeds if the tensors are equal bit for bit. A failure names the first element that differs.
testing::AssertionResult same_bits(const Arrays& got, const Arrays& wanted);

/// Matches a callable that throws `Exception` with a message that has all of these parts.
template <typename Exception, typename... Parts>
auto throws_saying(const Parts&... parts) {
  return testing::ThrowsMessage<Exception>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace test
}  // namespace twinrank
