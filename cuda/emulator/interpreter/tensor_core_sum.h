#pragma once

// How the emulated tensor cores add products. The PTX manual does not specify how the sum is
// rounded, so this file follows the model of Khattak and Mikaitis (arXiv:2512.07004), which
// docs/arithmetic.md summarises. In that model a *block* is the 8, 16 or 32 consecutive products
// that the hardware adds before it rounds.
//
// This file uses only integers, and shares no code with twinrank's CPU simulator.

#include <algorithm>
#include <cstdlib>

#include "interpreter/program.h"

namespace twinrank::emulator {

/// The field widths of a float type.
struct Format {
  int fraction_bits;
  int exponent_bits;
  /// If false, the top exponent holds ordinary numbers, and only a full fraction there is a NaN.
  bool has_infinity = true;
};

constexpr Format kFloat32{.fraction_bits = 23, .exponent_bits = 8};
constexpr Format kFloat16{.fraction_bits = 10, .exponent_bits = 5};
constexpr Format kBfloat16{.fraction_bits = 7, .exponent_bits = 8};
constexpr Format kE4m3{.fraction_bits = 3, .exponent_bits = 4, .has_infinity = false};
constexpr Format kE5m2{.fraction_bits = 2, .exponent_bits = 5};

/// The model's parameters, for one generation of GPUs and one width of operands.
struct Generation {
  /// How many products the hardware sums before it rounds.
  int products_per_block;
  /// How many bits each addend keeps below the block's largest exponent.
  int kept_fraction_bits;
  /// The block's largest exponent is raised to at least this value.
  int lowest_exponent;
  /// How many fraction bits the result keeps.
  int result_fraction_bits = kFloat32.fraction_bits;
};

constexpr Generation kAmpere{
    .products_per_block = 8, .kept_fraction_bits = 24, .lowest_exponent = -132};
constexpr Generation kHopper{
    .products_per_block = 16, .kept_fraction_bits = 25, .lowest_exponent = -133};
constexpr Generation kHopperFloat8{.products_per_block = 32,
                                   .kept_fraction_bits = 13,
                                   .lowest_exponent = -126,
                                   .result_fraction_bits = 13};

/// Marker exponents for zero, and for infinity or NaN. They are far outside the range of any finite
/// product, and a product with an infinity or a NaN stays special even if the other factor is 0.
constexpr int kZeroExponent = -2000;
constexpr int kSpecialExponent = 5000;

/// The value significand x 2^(exponent - fraction bits), with a signed significand. An infinity has
/// a significand of +1 or -1, and a NaN has 0.
struct UnpackedFloat {
  UnpackedFloat() = default;
  UnpackedFloat(Bits bits, Format format) {
    const int all_ones = (1 << format.exponent_bits) - 1;
    const int field = static_cast<int>(bits >> format.fraction_bits) & all_ones;
    significand = static_cast<int>(bits) & ((1 << format.fraction_bits) - 1);
    // The bias is all_ones / 2. A subnormal has the exponent of the smallest normal number.
    exponent = std::max(field, 1) - (all_ones / 2);
    const bool is_full = significand + 1 == 1 << format.fraction_bits;
    if (field == all_ones && (format.has_infinity || is_full)) {
      significand = significand == 0 ? 1 : 0;
      exponent = kSpecialExponent;
    } else if (field != 0) {
      significand += 1 << format.fraction_bits;
    } else if (significand == 0) {
      exponent = kZeroExponent;
    }
    if (((bits >> (format.fraction_bits + format.exponent_bits)) & 1) != 0)
      significand = -significand;
  }

  int significand = 0;
  int exponent = kZeroExponent;
};

/// One row of A, or one column of B.
template <int kTerms>
struct MmaVector {
  void set(int k, Bits bits, Format format) {
    const UnpackedFloat number(bits, format);
    significand[k] = number.significand;
    exponents[k] = number.exponent;
  }

  std::array<int, kTerms> significand;
  std::array<int, kTerms> exponents;
};

constexpr Bits kFloat32Nan = 0x7fffffff;
constexpr Bits kFloat32Infinity = 0x7f800000;
constexpr Bits kFloat32Sign = 0x80000000;

/// Converts count x 2^exponent to float32, rounding toward zero. Overflow gives infinity.
inline Bits truncate_to_float32(std::int64_t count, int exponent) {
  const auto magnitude = static_cast<Bits>(std::abs(count));
  // The result's exponent is that of the leading 1, but at least -126, where subnormals begin. The
  // bits that lie more than 23 places below that exponent are dropped.
  const int leading = std::max(exponent + static_cast<int>(std::bit_width(magnitude)) - 1, -126);
  const int dropped = leading - kFloat32.fraction_bits - exponent;
  const Bits significand = dropped >= 0 ? magnitude >> dropped : magnitude << -dropped;
  if (significand == 0) return 0;
  // A normal number's leading 1 carries into the exponent field, which completes the bias of 127.
  const Bits bits = (static_cast<Bits>(leading + 126) << kFloat32.fraction_bits) + significand;
  return (count < 0 ? kFloat32Sign : 0) | std::min(bits, kFloat32Infinity);
}

/// The result of a block that has an infinity or a NaN among its inputs.
template <int kProducts, int kTerms>
Bits special_sum(const MmaVector<kTerms>& a, const MmaVector<kTerms>& b, int first,
                 UnpackedFloat c) {
  bool has_positive = false;
  bool has_negative = false;
  const auto include = [&](int significand, int exponent) {
    if (exponent < kSpecialExponent / 2) return;
    // A NaN, or an infinity times 0, counts as an infinity of both signs.
    has_positive |= significand >= 0;
    has_negative |= significand <= 0;
  };
  include(c.significand, c.exponent);
  for (int k = first; k < first + kProducts; ++k) {
    include(a.significand[k] * b.significand[k], a.exponents[k] + b.exponents[k]);
  }
  if (has_positive && has_negative) return kFloat32Nan;
  return kFloat32Infinity | (has_negative ? kFloat32Sign : 0);
}

/// Adds one block of products to the accumulator `start`. Every addend is aligned to the largest
/// exponent and truncated, the addends are summed exactly, and the sum is truncated to float32.
template <int kProducts, int kTerms>
Bits fused_sum(const MmaVector<kTerms>& a, const MmaVector<kTerms>& b, int first, Bits start,
               int product_fraction_bits, const Generation& model) {
  const UnpackedFloat c(start, kFloat32);
  int max_exponent = std::max(c.exponent, model.lowest_exponent);
  for (int k = first; k < first + kProducts; ++k)
    max_exponent = std::max(max_exponent, a.exponents[k] + b.exponents[k]);
  if (max_exponent > kSpecialExponent / 2) return special_sum<kProducts>(a, b, first, c);

  // Returns an addend as a whole number of units of 2^(max_exponent - kept_fraction_bits). A shift
  // by 31 already leaves 0, and a longer shift of an int would be undefined.
  const auto aligned = [&](int significand, int fraction_bits, int exponent) {
    const int magnitude = (std::abs(significand) << (model.kept_fraction_bits - fraction_bits)) >>
                          std::min(max_exponent - exponent, 31);
    return significand < 0 ? -magnitude : magnitude;
  };
  // The accumulator may have more fraction bits than are kept, and a division truncates them.
  const int start_bits = std::min(kFloat32.fraction_bits, model.kept_fraction_bits);
  std::int64_t total =
      aligned(c.significand / (1 << (kFloat32.fraction_bits - start_bits)), start_bits, c.exponent);
  for (int k = first; k < first + kProducts; ++k) {
    total += aligned(a.significand[k] * b.significand[k], product_fraction_bits,
                     a.exponents[k] + b.exponents[k]);
  }
  const int dropped = kFloat32.fraction_bits - model.result_fraction_bits;
  return truncate_to_float32(total, max_exponent - model.kept_fraction_bits) >> dropped << dropped;
}

}  // namespace twinrank::emulator
