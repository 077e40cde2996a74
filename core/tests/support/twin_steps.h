#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::twin {

using Values = std::vector<float>;

inline Values values_of(const Array& array) {
  const std::vector<double> numbers = array.numbers();
  return {numbers.begin(), numbers.end()};
}

/// The array of that name, or else `count` of `fallback`.
inline Values values_or(const Arrays& in, const char* name, std::int64_t count, float fallback) {
  return in.contains(name) ? values_of(in.at(name)) : Values(count, fallback);
}

/// As the result of arithmetic is stored.
inline Array stored(const TensorType& type, Values values) {
  for (float& value : values) value = portable::canonical(value);
  return Array::from_floats(type, values);
}

/// One chain over [first, end), where `term(i)` gives a pair of factors.
template <typename Term>
float chain(std::int64_t first, std::int64_t end, const Term& term) {
  float sum = 0;
  for (std::int64_t i = first; i < end; ++i) {
    const std::pair<float, float> factors = term(i);
    sum = std::fma(factors.first, factors.second, sum);
  }
  return sum;
}

template <typename Term>
float dot(std::int64_t terms, const Term& term, float start = 0) {
  for (std::int64_t first = 0; first == 0 || first < terms; first += 256) {
    start += chain(first, std::min(first + 256, terms), term);
  }
  return start;
}

}  // namespace twinrank::twin
