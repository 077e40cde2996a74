#pragma once

// The dot products and conversions that the twins share. A twin is a naive scalar implementation
// that every back end must match bit for bit, so the order of each sum below is part of the
// contract. docs/arithmetic.md defines that order.
//
// `portable` is the default arithmetic. It uses only IEEE float32 operations, and so gives the same
// bits on CPUs and GPUs.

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

/// The `portable` arithmetic starts a new partial sum after this many terms of a dot product.
constexpr std::int64_t kTermsPerChain = 256;

inline Values values_of(const Array& array) {
  const std::vector<double> numbers = array.numbers();
  return {numbers.begin(), numbers.end()};
}

/// The values of the array called `name`, or `count` copies of `fallback` if there is no such
/// array.
inline Values values_or(const Arrays& in, const char* name, std::int64_t count, float fallback) {
  return in.contains(name) ? values_of(in.at(name)) : Values(count, fallback);
}

/// The values of the array called `name`, or an empty list if there is no such array.
inline Values values_if_given(const Arrays& in, const char* name) {
  return in.contains(name) ? values_of(in.at(name)) : Values{};
}

/// Rounds float32 results to `type`, as a kernel does when it stores them. Every NaN is given the
/// same (canonical) bit pattern.
inline Array rounded_array(const TensorType& type, Values values) {
  for (float& value : values) value = portable::canonical(value);
  return Array::from_floats(type, values);
}

/// The sum of products over i in [first, end), by fused multiply-adds in ascending order from +0.
/// `term(i)` returns the two factors.
template <typename Term>
float fma_chain(std::int64_t first, std::int64_t end, const Term& term) {
  float sum = 0;
  for (std::int64_t i = first; i < end; ++i) {
    const std::pair<float, float> factors = term(i);
    sum = std::fma(factors.first, factors.second, sum);
  }
  return sum;
}

/// The `portable` dot product. Each run of kTermsPerChain terms is summed on its own, and those
/// sums are added in order to `start`. With no terms, +0 is still added once, which turns a `start`
/// of -0 into +0.
template <typename Term>
float portable_dot(std::int64_t terms, const Term& term, float start = 0) {
  for (std::int64_t first = 0; first == 0 || first < terms; first += kTermsPerChain) {
    start += fma_chain(first, std::min(first + kTermsPerChain, terms), term);
  }
  return start;
}

/// The tensor-core model, or nullopt for the `portable` arithmetic.
using MaybeTensorCores = std::optional<internal::TensorCores>;

/// The nearest value to `x` that `dtype` can hold.
inline float rounded_to(DType dtype, float x) {
  return internal::visit_float(
      dtype, [&](internal::Float32) { return x; },
      [&](internal::BFloat16) { return portable::from_bfloat16(portable::to_bfloat16(x)); },
      [&](internal::Float16) { return portable::from_float16(portable::to_float16(x)); });
}

/// A dot product as tensor cores compute it, or the `portable` one if `tensor_cores` is nullopt.
/// For tensor cores the first factor is rounded to the operands' 16-bit type, because attention
/// passes float32 probabilities as that factor.
template <typename Term>
float dot_product(const MaybeTensorCores& tensor_cores, std::int64_t terms, const Term& term,
                  float start = 0) {
  if (!tensor_cores) return portable_dot(terms, term, start);
  Values a(terms);
  Values b(terms);
  for (std::int64_t i = 0; i < terms; ++i) {
    std::tie(a[i], b[i]) = term(i);
    if (!is_float8(tensor_cores->a_dtype)) a[i] = rounded_to(tensor_cores->a_dtype, a[i]);
  }
  return tensor_cores->dot(a, b, start);
}

}  // namespace twinrank::twin
