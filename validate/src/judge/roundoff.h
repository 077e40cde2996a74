#pragma once

// The statistical model of a single rounding, which the judge and the references share.
//
// Each rounding error is treated as an independent random variable with mean 0, so variances add.
// This gives far tighter limits than worst-case bounds do (Ipsen and Zhou, "Probabilistic Error
// Analysis for Inner Products", arXiv:1906.10465). A "deviation" is a standard deviation.

#include <algorithm>

#include "twinrank/core/dtype.h"

namespace twinrank::validate {

constexpr double square(double x) { return x * x; }

/// An exact value, with the variance of the error that correct code has when it computes the value.
struct Noisy {
  double value = 0;
  double variance = 0;
};

inline Noisy operator+(Noisy a, Noisy b) { return {a.value + b.value, a.variance + b.variance}; }
inline Noisy operator-(Noisy a, Noisy b) { return {a.value - b.value, a.variance + b.variance}; }
/// With independent errors d and e, (a + d)(b + e) - ab = ae + bd + de. The three terms are
/// uncorrelated, so their variances add.
inline Noisy operator*(Noisy a, Noisy b) {
  return {a.value * b.value, (square(a.value) * b.variance) + (square(b.value) * a.variance) +
                                 (a.variance * b.variance)};
}

/// The error of rounding a value. `a + b` stands for both roundings, and `a * n` for n roundings.
struct Roundoff {
  /// One rounding to `dtype`. Integers have no error.
  static Roundoff of(DType dtype);

  /// The variance of the error in rounding `value`. The underflow term is capped, because flushing
  /// a value to 0 loses no more than the value.
  double variance_at(double value) const {
    return (relative * square(value)) + std::min(underflow, square(value));
  }
  /// Adds this rounding's error to x. The exact value does not change.
  Noisy operator()(Noisy x) const { return {x.value, x.variance + variance_at(x.value)}; }
  Roundoff operator+(Roundoff other) const {
    return {relative + other.relative, underflow + other.underflow};
  }
  Roundoff operator*(double times) const { return {relative * times, underflow * times}; }

  /// The variance for a normal (not subnormal) number, as a multiple of the value's square.
  double relative = 0;
  /// The absolute variance for a value that underflows.
  double underflow = 0;
};

/// Whether `dtype` is a floating type with less precision than float32.
constexpr bool is_narrow_float(DType dtype) {
  const internal::NumberFormat& format = internal::format_of(dtype);
  return format.exponent_bits > 0 &&
         format.mantissa_bits < internal::format_of(DType::float32).mantissa_bits;
}

/// Whether `dtype` is a floating type of any precision.
constexpr bool is_float(DType dtype) { return internal::format_of(dtype).exponent_bits > 0; }

/// The largest value that code can compute and store in the floating type `dtype` without overflow.
double overflow_threshold(DType dtype);

}  // namespace twinrank::validate
