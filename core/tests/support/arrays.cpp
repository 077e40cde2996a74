// Builds seeded test arrays, and compares arrays bit for bit.

#include "support/arrays.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "twinrank/core/internal/random.h"

namespace twinrank {

void PrintTo(const Array& array, std::ostream* out) {
  *out << to_string(array.type()) << ' ' << testing::PrintToString(array.numbers());
}

namespace test {

Array floats(const Shape& shape, const std::vector<float>& values, DType dtype) {
  return Array::from_floats({dtype, shape}, values);
}

Array integers(const Shape& shape, const std::vector<std::int64_t>& values, DType dtype) {
  return Array::from_integers({dtype, shape}, values);
}

Array random_array(std::string_view name, const TensorType& type, float deviation) {
  return internal::Random(/*seed=*/0, name, type.shape.elements()).array(type, deviation);
}

Array edge_case_array(std::string_view name, const TensorType& type, int count) {
  using Limits = std::numeric_limits<float>;
  // 1e-40 is subnormal in float32 and bfloat16, and -3e-7 in float16. 6e4 is near the largest
  // float16, and -1e30 overflows that type.
  constexpr std::array kEdgeCases = {-0.0F,
                                     0.0F,
                                     1e-40F,
                                     -3e-7F,
                                     6e4F,
                                     -1e30F,
                                     Limits::infinity(),
                                     -Limits::infinity(),
                                     -Limits::quiet_NaN()};
  internal::Random random(/*seed=*/0, name, type.shape.elements());
  std::vector<float> values(type.shape.elements());
  for (float& value : values) value = random.bell();
  for (int i = 0; i < count && !values.empty(); ++i) {
    values[random.below(std::ssize(values))] = kEdgeCases.at(i % kEdgeCases.size());
  }
  return Array::from_floats(type, values);
}

testing::AssertionResult same_bits(const Arrays& got, const Arrays& wanted) {
  if (got.size() != wanted.size()) {
    return testing::AssertionFailure() << got.size() << " tensors, not " << wanted.size();
  }
  for (const auto& [name, array] : wanted) {
    const Array& actual = got.at(name);
    if (actual.type() != array.type()) {
      return testing::AssertionFailure()
             << name << " is " << to_string(actual.type()) << ", not " << to_string(array.type());
    }
    if (actual == array) continue;
    const auto byte =
        std::ranges::mismatch(actual.bytes(), array.bytes()).in1 - actual.bytes().begin();
    const std::int64_t index = byte / element_bytes(array.dtype());
    return testing::AssertionFailure()
           << fmt::format("{} {} has {:a} at {}, not {:a}", name, to_string(array.type()),
                          actual.number_at(index), index, array.number_at(index));
  }
  return testing::AssertionSuccess();
}

}  // namespace test
}  // namespace twinrank
