#pragma once

// The scalar steps of FP8, for host and device: the two formats' casts, and where an element's
// scale is stored. docs/arithmetic.md defines the operations that use them.

#include <cstdint>

#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::internal {

/// A block scale covers this many consecutive terms of a dot product. Without fast accumulation, it
/// is also the length of a chain.
constexpr int kScaleBlock = 128;

/// An 8-bit float: a sign, `7 - kMantissa` exponent bits, and `kMantissa` mantissa bits.
/// `kLargestCode` encodes the largest finite magnitude, and `kOverflowCode` is what any larger one
/// is cast to.
template <int kMantissa, std::uint32_t kLargestCode, std::uint32_t kOverflowCode>
struct Float8Codes {
  static constexpr int kMantissaBits = kMantissa;
  static constexpr std::uint32_t kLargest = kLargestCode;
  static constexpr std::uint32_t kOverflow = kOverflowCode;
  static constexpr std::uint32_t kNan = 0x7f;
  static constexpr int kBias = (1 << (6 - kMantissa)) - 1;
  /// The mantissa bits that only float32 has.
  static constexpr int kDroppedBits = 23 - kMantissa;
  /// The difference between the exponent biases, in float32's position.
  static constexpr std::uint32_t kRebias = (127U - kBias) << 23;
  static constexpr float kLeastNormal = 1.0F / (1 << (kBias - 1));
  static constexpr float kSubnormalStep = kLeastNormal / (1 << kMantissa);
  /// At this float32, one ulp is kSubnormalStep.
  static constexpr float kSubnormalShift = kSubnormalStep * 0x1p23F;

  TWINRANK_HOST_DEVICE static float widen(std::uint8_t code) {
    const std::uint32_t magnitude = code & 0x7fU;
    std::uint32_t bits = (magnitude << kDroppedBits) + kRebias;
    if (magnitude < (1U << kMantissa)) {
      bits = portable::to_bits(static_cast<float>(magnitude) * kSubnormalStep);
    }
    if (magnitude > kLargest) {
      bits = magnitude == kOverflow ? portable::kInfinityBits : portable::kNanBits;
    }
    return portable::from_bits(bits | ((code & 0x80U) << 24));
  }

  /// Rounds to nearest, with ties to even.
  TWINRANK_HOST_DEVICE static std::uint8_t narrow(float x) {
    if (portable::is_nan(x)) return kNan;
    const std::uint32_t bits = portable::to_bits(x) & ~portable::kSignBit;
    const float magnitude = portable::from_bits(bits);
    // The addition rounds a subnormal to whole steps, and leaves their number in the low mantissa.
    const std::uint32_t code =
        magnitude < kLeastNormal
            ? portable::to_bits(magnitude + kSubnormalShift) - portable::to_bits(kSubnormalShift)
            : portable::shift_rounding(bits - kRebias, kDroppedBits);
    const std::uint32_t sign = (portable::to_bits(x) & portable::kSignBit) >> 24;
    return static_cast<std::uint8_t>(sign | (code > kLargest ? kOverflow : code));
  }

  TWINRANK_HOST_DEVICE static float largest() { return widen(kLargest); }
};

/// Has no infinity, and saturates at 448.
using E4m3Codes = Float8Codes<3, 0x7e, 0x7e>;
/// Overflows to infinity above 57,344.
using E5m2Codes = Float8Codes<2, 0x7b, 0x7c>;

/// The scale that maps a largest magnitude of `amax` to the format's `largest` value.
TWINRANK_HOST_DEVICE inline float scale_for_amax(float amax, float largest, bool power_of_two) {
  if (amax == 0) return 1;
  // A subnormal scale would have too few bits to keep the quotients in range.
  const float scale = portable::max(amax / largest, 0x1p-126F);
  // Any mantissa bit carries into the exponent, which rounds the scale up.
  constexpr std::uint32_t kMantissaMask = 0x7fffff;
  return power_of_two
             ? portable::from_bits((portable::to_bits(scale) + kMantissaMask) & ~kMantissaMask)
             : scale;
}

/// Where the scale of an element of [matrices, rows, columns] is. A stride is 0 along an axis on
/// which the scale does not change.
struct ScaleLayout {
  TWINRANK_HOST_DEVICE std::int64_t index(std::int64_t matrix, std::int64_t row,
                                          std::int64_t column) const {
    return (matrix * matrix_stride) + ((has_row_blocks ? row / kScaleBlock : row) * row_stride) +
           (column / kScaleBlock * column_stride);
  }

  std::int64_t matrix_stride = 0;
  std::int64_t row_stride = 0;
  /// From one block of kScaleBlock columns to the next.
  std::int64_t column_stride = 0;
  /// Whether kScaleBlock rows share a scale.
  bool has_row_blocks = false;
};

}  // namespace twinrank::internal
