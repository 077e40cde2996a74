#include "references/noise.h"

#include <bit>

#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::validate::references {
namespace {

/// A rounding error is uniform within half a step. Over values spread evenly in their logarithm,
/// its root mean square is this share of the largest relative error.
constexpr double kTypicalShare = 0.425;

/// Float32 steps get this many times their due, for fast exponentials, divisions and reciprocals.
constexpr double kFloat32Slack = 4;

DType narrow_type_for(const Rounding& rounding, DType storage) {
  if (storage != DType::float32) return storage;
  if (rounding.has(Rounding::Place::bfloat16)) return DType::bfloat16;
  return rounding.has(Rounding::Place::float16) ? DType::float16 : DType::float32;
}

double nearest_in(DType dtype, double value) {
  const auto single = static_cast<float>(value);
  if (dtype == DType::bfloat16) return portable::from_bfloat16(portable::to_bfloat16(single));
  return dtype == DType::float16 ? portable::from_float16(portable::to_float16(single)) : single;
}

double lowest_bit_of(double value) {
  if (value == 0 || !std::isfinite(value)) return HUGE_VAL;
  int exponent = 0;
  const auto digits = static_cast<std::uint64_t>(std::frexp(std::abs(value), &exponent) * 0x1p53);
  return std::ldexp(1, exponent - 53 + std::countr_zero(digits));
}

/// Up to which the type has every whole number.
double whole_numbers_in(DType dtype) {
  if (dtype == DType::bfloat16) return 0x1p8;
  return dtype == DType::float16 ? 0x1p11 : 0x1p24;
}

DType type_between_hops(const Precision& precision) {
  return precision.has(Rounding::Place::hops) ? precision.narrow_type() : DType::float32;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// A float32 exponential's relative error grows with its argument.
double with_exponential_error(Noisy x) {
  return x.variance + Roundoff::of(DType::float32).variance_at(1 + std::abs(x.value));
}

}  // namespace

Roundoff Roundoff::of(DType dtype) {
  // Kernels may flush what is subnormal in float32, or would be after a scaling.
  constexpr double kFlushed = 0x1p-110;
  switch (dtype) {
    case DType::bfloat16:
      return {square(kTypicalShare * 0x1p-8), square(kFlushed)};
    case DType::float16:
      return {square(kTypicalShare * 0x1p-11), square(0x1p-24) / 12};
    case DType::float32:
    case DType::float64:
      return {square(kFloat32Slack * kTypicalShare * 0x1p-24), square(kFlushed)};
    case DType::int32:
    case DType::int64:
    case DType::int8:
    case DType::uint8:
      break;
  }
  return {};
}

Precision::Precision(const Rounding& rounding, DType storage)
    : rounding_(rounding),
      narrow_(narrow_type_for(rounding, storage)),
      narrow_roundoff_(Roundoff::of(narrow_)) {
  if (narrow_ != storage) {
    operands_ = narrow_roundoff_;
  } else if (storage == DType::float32 && rounding.has(Place::tf32)) {
    // TF32 has float16's digits, and tensor cores truncate to it, which doubles the error.
    operands_ = {4 * Roundoff::of(DType::float16).relative};
  }
}

SumError Precision::dot(std::int64_t terms, Roundoff more) const {
  const auto count = static_cast<double>(terms);
  const double chain =
      has(Place::chains) ? count
                         : std::min(count, portable::kChainTerms + (count / portable::kChainTerms));
  // Both operands of a term are rounded, and SumError counts half for terms.
  const Roundoff operands = operands_ * 4;
  // Tensor cores truncate their sum, always towards 0, after every 16 products or so.
  const double drift = 0x1p-24 * chain / 16;
  return {(Roundoff::of(DType::float32) * (chain + 1)) + (at(Place::accumulators) * count) +
              operands + more,
          drift};
}

void SumOverRanks::add(Noisy term, const Precision& precision) {
  sum_.add(term);
  ++terms_;
  ring_ = nearest_in(type_between_hops(precision), ring_ + term.value);
  magnitudes_ += std::abs(term.value);
  quantum_ = std::min(quantum_, lowest_bit_of(term.value));
}

Noisy SumOverRanks::result(const Precision& precision) const {
  // Tests often sum small whole numbers, which no order rounds.
  if (magnitudes_ / quantum_ <= whole_numbers_in(type_between_hops(precision))) {
    return sum_.result({});
  }
  const auto hops = static_cast<double>(terms_ - 1);
  Noisy sum = sum_.result({precision.step(Rounding::Place::hops) * hops});
  // Where ranks hold like values, every hop errs the same way, and the errors do not average out.
  const double seen = square(ring_ - sum.value);
  if (terms_ > 2 && std::isfinite(seen) && seen > 4 * sum.variance) sum.variance = seen;
  return sum;
}

Noisy silu(Noisy x) {
  const double gate = logistic(x.value);
  const Noisy noisy_gate{gate, square(gate * (1 - gate)) * with_exponential_error({x.value})};
  const Noisy y = (Roundoff::of(DType::float32) * 2)(Noisy{x.value} * noisy_gate);
  return y + Noisy{0, square(silu_slope({x.value}).value) * x.variance};
}

Noisy silu_slope(Noisy x) {
  const double gate = logistic(x.value);
  const double gate_slope = gate * (1 - gate);
  const double curvature = gate_slope * (2 + (x.value * (1 - (2 * gate))));
  // Its two parts can cancel, so the error goes by their sizes.
  const double parts = gate * (1 + std::abs(x.value));
  return {gate + (x.value * gate_slope), (square(curvature) * with_exponential_error(x)) +
                                             (Roundoff::of(DType::float32) * 2).variance_at(parts)};
}

}  // namespace twinrank::validate::references
