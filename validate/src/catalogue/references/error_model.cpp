// Gives the variance of the rounding error in dot products, reductions over ranks and SiLU. A Noisy
// is an exact value with such a variance, and a Roundoff is the error of one or more roundings. A
// "place" is a point where the user has declared that the code under test may round.

#include "catalogue/references/error_model.h"

#include <algorithm>
#include <bit>

#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::validate::references {
namespace {

/// The "narrow" type, to which intermediate results are rounded: the storage type if it has 16
/// bits, or else autocast's type if one is declared, or else float32.
DType narrow_type_for(const Rounding& rounding, DType storage) {
  if (!is_working_float(storage)) return DType::float32;
  if (is_narrow_float(storage)) return storage;
  if (rounding.has(Rounding::Place::bfloat16)) return DType::bfloat16;
  return rounding.has(Rounding::Place::float16) ? DType::float16 : DType::float32;
}

/// Rounds as a kernel does, which computes in float32 and then converts to `dtype`.
double round_to(DType dtype, double value) {
  const auto x = static_cast<float>(value);
  return internal::visit_float(
      dtype, [&](internal::Float32) { return x; },
      [&](internal::BFloat16) { return portable::from_bfloat16(portable::to_bfloat16(x)); },
      [&](internal::Float16) { return portable::from_float16(portable::to_float16(x)); });
}

/// The largest power of two that divides `value`. A float64 has 53 significant bits.
double lowest_set_bit(double value) {
  if (value == 0 || !std::isfinite(value)) return HUGE_VAL;
  int exponent = 0;
  const auto digits = static_cast<std::uint64_t>(std::frexp(std::abs(value), &exponent) * 0x1p53);
  return std::ldexp(1, exponent - 53 + std::countr_zero(digits));
}

/// The floating type `dtype` has enough significant bits for every integer up to this value.
double exact_integer_limit(DType dtype) {
  return static_cast<double>(std::uint64_t{2} << internal::format_of(dtype).mantissa_bits);
}

/// The type in which partial sums travel from rank to rank.
DType type_between_hops(const Precision& precision) {
  return precision.has(Rounding::Place::hops) ? precision.narrow_type() : DType::float32;
}

/// The most that one rounding to `dtype` changes a value of at most this magnitude.
double half_ulp(DType dtype, double magnitude) {
  if (magnitude == 0 || !std::isfinite(magnitude)) return magnitude;
  return std::ldexp(1, std::ilogb(magnitude)) / exact_integer_limit(dtype);
}

double exact_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// The variance of x, plus a float32 exponential's error expressed as an error in x. Rounding
/// x log2(e) contributes in proportion to |x|, and rounding the result contributes the 1.
double variance_as_exponent(Noisy x) {
  return x.variance + Roundoff::of(DType::float32).variance_at(1 + std::abs(x.value));
}

}  // namespace

Precision::Precision(const Rounding& rounding, DType storage)
    : rounding_(rounding),
      narrow_type_(narrow_type_for(rounding, storage)),
      narrow_roundoff_(Roundoff::of(narrow_type_)) {
  if (storage != DType::float32) return;
  if (is_narrow_float(narrow_type_)) {
    operand_roundoff_ = narrow_roundoff_;
  } else if (rounding.has(Place::tf32)) {
    // TF32 has float16's 10 mantissa bits. Truncating errs by up to a whole ulp and not by half of
    // one, which doubles the root mean square and so gives 4 times the variance.
    operand_roundoff_ = {.relative = 4 * Roundoff::of(DType::float16).relative};
  }
}

double Precision::rounded_at(Place place, double value) const {
  return round_to(has(place) ? narrow_type_ : DType::float32, value);
}

SumError Precision::dot(std::int64_t k, Roundoff extra) const {
  const auto length = static_cast<double>(k);
  // The number of float32 additions that one term passes through. The place `chains` declares a
  // single accumulator for all of K. Otherwise K is split as in twinrank's own GEMM, into runs of
  // kChainTerms terms whose sums are then added.
  const double additions =
      has(Place::chains)
          ? length
          : std::min(length, portable::kChainTerms + (length / portable::kChainTerms));
  // A term has two rounded operands, and SumError halves the coefficient of the squared terms.
  const Roundoff operands = operand_roundoff_ * 4;
  // Tensor cores truncate the accumulator towards 0 after about every 16 terms (see
  // docs/arithmetic.md). Each truncation loses half an ulp on average, or up to 2^-24 of the sum.
  constexpr double kLossPerTruncation = 0x1p-24;
  constexpr double kTermsPerTruncation = 16;
  const double bias = kLossPerTruncation * additions / kTermsPerTruncation;
  // n roundings that are alike have n^2 times the variance of one. An addition is rounded
  // correctly, so it needs none of float32's margin for approximate functions.
  constexpr double kOneAddition = square(0.425 * 0x1p-24);
  return {.partial_sums = (Roundoff::of(DType::float32) * (additions + 1)) +
                          (at(Place::accumulators) * length) + operands + extra,
          .bias = bias,
          .if_terms_are_equal = (kOneAddition * square(additions)) +
                                (at(Place::accumulators).relative * square(length))};
}

void SumOverRanks::add(Noisy term, const Precision& precision) {
  sum_.add(term);
  ++terms_;
  ring_sum_ = round_to(type_between_hops(precision), ring_sum_ + term.value);
  magnitude_sum_ += std::abs(term.value);
  largest_magnitude_ = std::max(largest_magnitude_, std::abs(term.value));
  common_unit_ = std::min(common_unit_, lowest_set_bit(term.value));
}

Noisy SumOverRanks::with_independent_hops(const Precision& precision) const {
  // Tests often sum small integers. If every possible partial sum is a small multiple of the common
  // unit, no order of summation rounds at all.
  if (magnitude_sum_ / common_unit_ <= exact_integer_limit(type_between_hops(precision))) {
    return sum_.result(/*error=*/{});
  }
  const auto hops = static_cast<double>(terms_ - 1);
  return sum_.result({precision.float32_then(Rounding::Place::hops) * hops});
}

/// A bound for every order. A chain has the largest partial sums, of 2 to n terms.
double SumOverRanks::worst_error(const Precision& precision) const {
  double error = 0;
  for (std::int64_t terms = 2; terms <= terms_; ++terms) {
    const double partial_sum =
        std::min(static_cast<double>(terms) * largest_magnitude_, magnitude_sum_);
    error += half_ulp(type_between_hops(precision), partial_sum + error);
  }
  return error;
}

Noisy SumOverRanks::result(const Precision& precision) const {
  // If the ranks hold similar values, every hop rounds the same way.
  const Noisy sum = with_independent_hops(precision);
  return terms_ > 2 ? allowing_real_error(sum, ring_sum_ - sum.value) : sum;
}

Noisy SumOverRanks::result_for(double claimed, DType stored_type,
                               const Precision& precision) const {
  const Noisy sum = result(precision);
  const Noisy independent = with_independent_hops(precision);
  // The bound holds only for exact terms.
  if (sum.variance == independent.variance || sum_.result(/*error=*/{}).variance > 0) return sum;
  // A ring's error is near the worst case, so a few times that error is not chance.
  const double most = worst_error(precision) + half_ulp(stored_type, std::abs(claimed));
  return std::abs(claimed - sum.value) > most ? independent : sum;
}

Noisy sigmoid(Noisy x) {
  // The errors of x and of the exponential reach the sigmoid s through the derivative s (1 - s).
  const double s = exact_sigmoid(x.value);
  return {s, std::isinf(x.value) ? 0 : square(s * (1 - s)) * variance_as_exponent(x)};
}

Noisy silu(Noisy x) {
  // The sigmoid's division and the multiplication by x round once each.
  const Noisy y = (Roundoff::of(DType::float32) * 2)(Noisy{x.value} * sigmoid({x.value}));
  // The error that x already had passes through silu'.
  return y + Noisy{0, square(silu_derivative({x.value}).value) * x.variance};
}

Noisy silu_derivative(Noisy x) {
  // With s = sigmoid(x) and s' = s (1 - s): silu' = s + x s', and silu'' = s' (2 + x (1 - 2 s)).
  const double s = exact_sigmoid(x.value);
  const double s_derivative = s * (1 - s);
  const double second_derivative = s_derivative * (2 + (x.value * (1 - (2 * s))));
  // The two terms of silu' can cancel, so the rounding error follows a bound on their magnitudes.
  const double magnitudes = s * (1 + std::abs(x.value));
  return {s + (x.value * s_derivative),
          (square(second_derivative) * variance_as_exponent(x)) +
              (Roundoff::of(DType::float32) * 2).variance_at(magnitudes)};
}

}  // namespace twinrank::validate::references
