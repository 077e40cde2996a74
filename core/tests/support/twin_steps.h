#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/tensor_cores.h"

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

/// Nothing for the `portable` arithmetic.
using Cores = std::optional<internal::TensorCores>;

/// Tensor cores take their left factors rounded.
template <typename Term>
float dot_in(const Cores& cores, std::int64_t terms, const Term& term, float start = 0) {
  if (!cores) return dot(terms, term, start);
  Values a(terms);
  Values b(terms);
  for (std::int64_t i = 0; i < terms; ++i) {
    std::tie(a[i], b[i]) = term(i);
    a[i] = cores->operands == DType::float16 ? portable::from_float16(portable::to_float16(a[i]))
                                             : portable::from_bfloat16(portable::to_bfloat16(a[i]));
  }
  return cores->dot(a, b, start);
}

}  // namespace twinrank::twin
