#pragma once

// The building blocks of the scalar twins: chains and dot products, as docs/arithmetic.md defines
// them.

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/core/internal/tensor_cores.h"

namespace twinrank::twin {

using Values = std::vector<float>;

inline Values values_of(const Array& array) {
  const std::vector<double> numbers = array.numbers();
  return {numbers.begin(), numbers.end()};
}

/// The values of the array called `name`, or `count` copies of `fallback` if there is no such
/// array.
inline Values values_or(const Arrays& in, const char* name, std::int64_t count, float fallback) {
  return in.contains(name) ? values_of(in.at(name)) : Values(count, fallback);
}

/// Stores results as a kernel does: rounded to the type, and with the canonical NaN.
inline Array stored(const TensorType& type, Values values) {
  for (float& value : values) value = portable::canonical(value);
  return Array::from_floats(type, values);
}

/// One chain of fused multiply-adds over i in [first, end). `term(i)` returns the two factors.
template <typename Term>
float chain(std::int64_t first, std::int64_t end, const Term& term) {
  float sum = 0;
  for (std::int64_t i = first; i < end; ++i) {
    const std::pair<float, float> factors = term(i);
    sum = std::fma(factors.first, factors.second, sum);
  }
  return sum;
}

/// The `portable` dot product: chains of 256, added in order to `start`.
template <typename Term>
float dot(std::int64_t terms, const Term& term, float start = 0) {
  for (std::int64_t first = 0; first == 0 || first < terms; first += 256) {
    start += chain(first, std::min(first + 256, terms), term);
  }
  return start;
}

/// The tensor-core model, or nullopt for the `portable` arithmetic.
using MaybeTensorCores = std::optional<internal::TensorCores>;

inline float rounded_to(DType dtype, float x) {
  return internal::visit_float(
      dtype, [&](internal::Float32) { return x; },
      [&](internal::BFloat16) { return portable::from_bfloat16(portable::to_bfloat16(x)); },
      [&](internal::Float16) { return portable::from_float16(portable::to_float16(x)); });
}

/// A dot product in either arithmetic. For tensor cores the first factor is rounded to the
/// operands' type, because attention passes float32 probabilities there.
template <typename Term>
float dot_in(const MaybeTensorCores& tensor_cores, std::int64_t terms, const Term& term,
             float start = 0) {
  if (!tensor_cores) return dot(terms, term, start);
  Values a(terms);
  Values b(terms);
  for (std::int64_t i = 0; i < terms; ++i) {
    std::tie(a[i], b[i]) = term(i);
    a[i] = rounded_to(tensor_cores->operands, a[i]);
  }
  return tensor_cores->dot(a, b, start);
}

}  // namespace twinrank::twin
