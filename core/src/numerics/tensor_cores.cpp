// A scalar model of how tensor cores accumulate a dot product, exact to the bit. tensor_cores.h
// gives its source.

#include "twinrank/core/internal/tensor_cores.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::internal {
namespace {

constexpr int kLeastFloat32Exponent = -126;

/// The exponent of `x` in an operand format whose smallest normal exponent is `least`. A subnormal
/// of that format has the exponent `least`.
int stored_exponent(float x, int least) {
  // A float32 has 8 exponent bits, with a bias of 127, above 23 mantissa bits.
  return std::max(static_cast<int>((portable::to_bits(x) >> 23) & 0xff) - 127, least);
}

/// 2^power, built from a double's fields: an exponent with a bias of 1023, above 52 mantissa bits.
double two_to_the(int power) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(power + 1023) << 52);
}

/// Rounds to float32 toward zero, except that magnitudes of 2^128 and more become infinite.
float toward_zero(double x) {
  if (std::abs(x) >= 0x1p128) return x > 0 ? portable::infinity() : -portable::infinity();
  const auto nearest = static_cast<float>(x);
  const bool overshoots = std::abs(nearest) > std::abs(x);
  // Subtracting 1 from a float's bits moves it one ulp toward zero. Adding 0 turns -0 into +0.
  return portable::from_bits(portable::to_bits(nearest) - (overshoots ? 1 : 0)) + 0.0F;
}

}  // namespace

std::optional<TensorCores> TensorCores::of(Arithmetic arithmetic, DType a, DType b) {
  if (arithmetic == Arithmetic::hopper && is_float8(a) && is_float8(b)) {
    // No FP8 product is small enough to meet the least exponent.
    return TensorCores{.a_dtype = a,
                       .b_dtype = b,
                       .block_terms = kFloat8MmaTerms,
                       .fraction_bits = 13,
                       .least_block_exponent = kLeastFloat32Exponent,
                       .result_fraction_bits = 13};
  }
  if (arithmetic == Arithmetic::portable || a != b || !is_working_float(a)) return std::nullopt;
  // Khattak and Mikaitis's parameters, which are the same for bfloat16 and float16.
  const TensorCores ampere{.a_dtype = a,
                           .b_dtype = b,
                           .block_terms = 8,
                           .fraction_bits = 24,
                           .least_block_exponent = -132};
  const TensorCores hopper{.a_dtype = a,
                           .b_dtype = b,
                           .block_terms = 16,
                           .fraction_bits = 25,
                           .least_block_exponent = -133};
  const std::optional sixteen_bit = arithmetic == Arithmetic::ampere ? ampere : hopper;
  return visit_float(
      a, [](Float32) { return std::optional<TensorCores>(); },
      [&](BFloat16) { return sixteen_bit; }, [&](Float16) { return sixteen_bit; });
}

// The hardware aligns the products and the accumulator to the largest exponent among them,
// truncates each to `fraction_bits`, adds them exactly, and truncates the sum. A double
// holds every product and every such sum exactly.
float TensorCores::add_block(std::span<const float> a, std::span<const float> b, float c) const {
  // Find the largest exponent. `plain_sum` serves only to detect infinities and NaNs.
  const int least_a = least_a_exponent();
  const int least_b = least_b_exponent();
  int largest = c == 0 ? least_block_exponent : stored_exponent(c, kLeastFloat32Exponent);
  double plain_sum = c;
  for (std::size_t k = 0; k < a.size(); ++k) {
    plain_sum += double{a[k]} * b[k];
    if (a[k] == 0 || b[k] == 0) continue;
    largest = std::max(largest, stored_exponent(a[k], least_a) + stored_exponent(b[k], least_b));
  }
  if (!std::isfinite(plain_sum)) return portable::canonical(static_cast<float>(plain_sum));

  // Sum in fixed point, in units of the last bit that is kept. Each cast truncates one term.
  const double to_units = two_to_the(fraction_bits - largest);
  auto units = static_cast<std::int64_t>(c * to_units);
  for (std::size_t k = 0; k < a.size(); ++k) {
    units += static_cast<std::int64_t>(to_units * a[k] * b[k]);
  }
  const float sum = toward_zero(static_cast<double>(units) / to_units);
  return portable::from_bits(portable::to_bits(sum) & (~0U << (23 - result_fraction_bits)));
}

float TensorCores::dot(std::span<const float> a, std::span<const float> b, float c) const {
  for (std::size_t first = 0; first == 0 || first < a.size(); first += block_terms) {
    const std::size_t count = std::min<std::size_t>(block_terms, a.size() - first);
    c = add_block(a.subspan(first, count), b.subspan(first, count), c);
  }
  return c;
}

}  // namespace twinrank::internal
