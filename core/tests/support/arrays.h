#pragma once

// Arrays for tests, and matchers for them and for errors.

#include <gmock/gmock.h>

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

inline constexpr std::array kFloatTypes = {DType::float32, DType::bfloat16, DType::float16};

Array floats(const Shape& shape, const std::vector<float>& values, DType dtype = DType::float32);
Array integers(const Shape& shape, const std::vector<std::int64_t>& values,
               DType dtype = DType::int64);

/// Seeded by the name and the shape.
Array random_array(std::string_view name, const TensorType& type, float deviation = 1);

/// Like `random_array`, with about `count` of: -0, subnormals, huge values, infinities and NaN.
Array awkward_array(std::string_view name, const TensorType& type, int count);

/// Equal bit for bit, or else where they first differ.
testing::AssertionResult same_bits(const Arrays& got, const Arrays& wanted);

/// Matches a callable that throws `Exception` with a message that has all of these parts.
template <typename Exception, typename... Parts>
auto throws_saying(const Parts&... parts) {
  return testing::ThrowsMessage<Exception>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace test
}  // namespace twinrank
