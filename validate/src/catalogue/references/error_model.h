#pragma once

// The rounding errors of sums, dot products and activations, built on judge/roundoff.h.
//
// A reference computes with Noisy values, which pair an exact value with the variance of its error.
// It adds variance at each "place" where the user has declared that the code under test may round.
// Errors are propagated to first order: f(x) gets the variance f'(x)^2 Var(x).

#include <cmath>
#include <cstdint>

#include "judge/roundoff.h"
#include "twinrank/core/dtype.h"
#include "twinrank/validate/rounding.h"

namespace twinrank::validate::references {

/// The error of a sum whose partial sums are rounded, when the order of the terms is unknown.
///
/// Let S be the sum of n terms, and Q the sum of their squares. In a random order, the square of
/// partial sum k has the mean Q k/n + (S^2 - Q) k(k-1)/(n(n-1)). For large n, that averages over k
/// to Q/6 + S^2/3. The model uses (Q + S^2)/2, which also leaves a margin for less favourable
/// orders.
struct SumError {
  /// The coefficient of Q.
  double variance_per_squared_term() const { return partial_sums.relative / 2; }
  /// The part of the variance that depends on S.
  double variance_for(double sum) const {
    return (((partial_sums.relative / 2) + square(bias)) * square(sum)) +
           (sum == 0 ? 0 : partial_sums.underflow);
  }
  /// The error if `share` of all pairs of terms are equal. Adding the same term to an accumulator
  /// rounds the same way every time, until the accumulator's exponent changes.
  SumError with_equal_terms(double share) const {
    return {.partial_sums = partial_sums + Roundoff{share * if_terms_are_equal}, .bias = bias};
  }

  /// All the roundings of the partial sums together.
  Roundoff partial_sums;
  /// A systematic error, as a fraction of S.
  double bias = 0;
  /// What `partial_sums.relative` gains if all terms are equal.
  double if_terms_are_equal = 0;
};

/// Accumulates the S and Q of a SumError, and the variance that the terms already have.
class Sum {
 public:
  /// `copies` is the number of the sum's terms that equal this one, and so have the same error.
  void add(Noisy term, double copies = 1) {
    total_ = total_ + Noisy{term.value, term.variance * copies};
    squares_ += square(term.value) * copies;
  }
  Noisy result(const SumError& error) const {
    return total_ + Noisy{0, (squares_ * error.variance_per_squared_term()) +
                                 error.variance_for(total_.value)};
  }

 private:
  Noisy total_;
  double squares_ = 0;
};

/// Turns the declared rounding places into errors, for tensors that are stored in one type.
class Precision {
 public:
  using Place = Rounding::Place;

  Precision(const Rounding& rounding, DType storage);

  /// One rounding to the narrow type if `place` is declared, and no error otherwise.
  Roundoff at(Place place) const { return rounding_.has(place) ? narrow_roundoff_ : Roundoff{}; }
  /// The value after that rounding, as a kernel really computes it.
  double rounded_at(Place place, double value) const;
  /// One float32 operation, followed by `at(place)`.
  Roundoff float32_then(Place place) const { return Roundoff::of(DType::float32) + at(place); }
  /// The error of a dot product of length `k`. `extra` lists further roundings of its partial sums.
  SumError dot(std::int64_t k, Roundoff extra = {}) const;

  /// The type that the declared places round to: the storage type, or autocast's type.
  DType narrow_type() const { return narrow_type_; }
  bool has(Place place) const { return rounding_.has(place); }

  /// The same precision, for layers whose GEMMs quantise their operands to FP8 if `fp8` holds.
  Precision with_fp8_operands(bool fp8) const {
    Precision changed = *this;
    changed.has_fp8_operands_ = fp8;
    return changed;
  }
  bool has_fp8_operands() const { return has_fp8_operands_; }

 private:
  Rounding rounding_;
  DType narrow_type_;
  Roundoff narrow_roundoff_;
  /// The rounding of each GEMM operand on the way in, under autocast or TF32.
  Roundoff operand_roundoff_;
  bool has_fp8_operands_ = false;
};

/// `error` is that of code that really rounds. If it is over 2 standard deviations, the roundings
/// are not independent, and it becomes the standard deviation.
inline Noisy allowing_real_error(Noisy x, double error) {
  const bool is_unexplained = std::isfinite(error) && square(error) > 4 * x.variance;
  return {x.value, is_unexplained ? square(error) : x.variance};
}

/// A reduction with one term from each rank, as in an all-reduce or a reduce-scatter.
class SumOverRanks {
 public:
  void add(Noisy term, const Precision& precision);
  Noisy result(const Precision& precision) const;
  /// The same, but with no allowance for hops that round alike if no order of summation gives
  /// `claimed`, which is stored as `stored_type`.
  Noisy result_for(double claimed, DType stored_type, const Precision& precision) const;

 private:
  Noisy with_independent_hops(const Precision& precision) const;
  double worst_error(const Precision& precision) const;

  Sum sum_;
  std::int64_t terms_ = 0;
  /// The result of a ring that adds in rank order and really rounds at every hop.
  double ring_sum_ = 0;
  double magnitude_sum_ = 0;
  double largest_magnitude_ = 0;
  /// The largest power of two that divides every term.
  double common_unit_ = HUGE_VAL;
};

/// The sigmoid, without its final rounding.
Noisy sigmoid(Noisy x);
/// SiLU, x sigmoid(x), and its derivative, both evaluated in float32.
Noisy silu(Noisy x);
Noisy silu_derivative(Noisy x);

}  // namespace twinrank::validate::references
