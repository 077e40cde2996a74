#pragma once

// The references carry each value with the variance of the error that rounding would have given
// it. Roundings are taken to be independent, and the errors' effects to be linear.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "twinrank/core/dtype.h"
#include "twinrank/validate/rounding.h"

namespace twinrank::validate::references {

constexpr double square(double x) { return x * x; }

struct Noisy {
  double value = 0;
  double variance = 0;
};

inline Noisy operator+(Noisy a, Noisy b) { return {a.value + b.value, a.variance + b.variance}; }
inline Noisy operator-(Noisy a, Noisy b) { return {a.value - b.value, a.variance + b.variance}; }
inline Noisy operator*(Noisy a, Noisy b) {
  return {a.value * b.value, (square(a.value) * b.variance) + (square(b.value) * a.variance) +
                                 (a.variance * b.variance)};
}

/// The error of rounding a value, once or several times.
struct Roundoff {
  /// Once, to that type.
  static Roundoff of(DType dtype);

  double variance_at(double value) const {
    return (relative * square(value)) + std::min(underflow, square(value));
  }
  Noisy operator()(Noisy x) const { return {x.value, x.variance + variance_at(x.value)}; }
  Roundoff operator+(Roundoff other) const {
    return {relative + other.relative, underflow + other.underflow};
  }
  Roundoff operator*(double times) const { return {relative * times, underflow * times}; }

  /// Variances: as a share of the value's square, and among subnormal numbers.
  double relative = 0;
  double underflow = 0;
};

/// The error of a sum whose partial sums are rounded. In any order of terms, a partial sum's square
/// is on average at most half of the sum's square and the terms' squares together.
struct SumError {
  double variance_per_squared_term() const { return partial_sums.relative / 2; }
  double variance_for(double sum) const {
    return (((partial_sums.relative / 2) + square(drift)) * square(sum)) +
           (sum == 0 ? 0 : partial_sums.underflow);
  }

  Roundoff partial_sums;
  /// An error that does not average out, as a share of the sum.
  double drift = 0;
};

class Sum {
 public:
  void add(Noisy term) {
    total_ = total_ + term;
    squares_ += square(term.value);
  }
  Noisy result(const SumError& error) const {
    return total_ + Noisy{0, (squares_ * error.variance_per_squared_term()) +
                                 error.variance_for(total_.value)};
  }

 private:
  Noisy total_;
  double squares_ = 0;
};

/// What the declared roundings cost, for tensors of one type.
class Precision {
 public:
  using Place = Rounding::Place;

  Precision(const Rounding& rounding, DType storage);

  /// Nothing, unless the code rounds there.
  Roundoff at(Place place) const { return rounding_.has(place) ? narrow_roundoff_ : Roundoff{}; }
  /// One step of float32 arithmetic, and one such rounding.
  Roundoff step(Place place) const { return Roundoff::of(DType::float32) + at(place); }
  /// Of a dot product, whose partial sums also meet `more`.
  SumError dot(std::int64_t terms, Roundoff more = {}) const;

  /// What the places round to.
  DType narrow_type() const { return narrow_; }
  bool has(Place place) const { return rounding_.has(place); }

 private:
  Rounding rounding_;
  DType narrow_;
  Roundoff narrow_roundoff_;
  Roundoff operands_;
};

/// A sum with a term from each rank.
class SumOverRanks {
 public:
  void add(Noisy term, const Precision& precision);
  Noisy result(const Precision& precision) const;

 private:
  Sum sum_;
  std::int64_t terms_ = 0;
  /// What a ring gets in rank order.
  double ring_ = 0;
  double magnitudes_ = 0;
  /// The largest power of two that divides every term.
  double quantum_ = HUGE_VAL;
};

Noisy silu(Noisy x);
Noisy silu_slope(Noisy x);

}  // namespace twinrank::validate::references
