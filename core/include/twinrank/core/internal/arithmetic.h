#pragma once

// The scalar functions of the `portable` arithmetic, the mode in which CPUs and GPUs compute the
// same bits. They compile for host and device, and use only integer operations and correctly
// rounded IEEE operations, so every machine gives the same bits, provided that the compiler does
// not fuse a multiply and an add by itself (-ffp-contract=off, -fmad=false). docs/arithmetic.md
// defines every operation in terms of these functions.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>

#ifdef __CUDACC__
#define TWINRANK_HOST_DEVICE __host__ __device__
#else
#define TWINRANK_HOST_DEVICE
#endif

namespace twinrank::portable {

/// A dot product cuts K into chains of this many fused multiply-adds, and adds up the chains'
/// results. One long chain would lose too much accuracy from about K = 4,096.
constexpr int kChainTerms = 256;
/// Attention sums over keys, and over queries, in blocks of this many.
constexpr int kAttentionBlock = 128;

/// Every NaN result is stored with these bits. GPUs produce this pattern, so their kernels need no
/// extra instruction.
constexpr std::uint32_t kNanBits = 0x7fffffff;
constexpr std::uint16_t kNanBits16 = 0x7fff;
constexpr std::uint32_t kInfinityBits = 0x7f800000;
constexpr std::uint32_t kSignBit = 0x80000000;

TWINRANK_HOST_DEVICE inline std::uint32_t to_bits(float x) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &x, sizeof bits);
  return bits;
}

TWINRANK_HOST_DEVICE inline float from_bits(std::uint32_t bits) {
  float x = 0;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}

TWINRANK_HOST_DEVICE inline float infinity() { return from_bits(kInfinityBits); }

TWINRANK_HOST_DEVICE inline bool is_nan(float x) {
  return (to_bits(x) & ~kSignBit) > kInfinityBits;
}

/// Replaces any NaN with kNanBits.
TWINRANK_HOST_DEVICE inline float canonical(float x) { return is_nan(x) ? from_bits(kNanBits) : x; }

// A compiler can also emit fma and max instructions by itself, in places where they would change
// the bits. The unused register `intended` marks the deliberate ones, and the PTX audit
// (docs/emulator.md) rejects all unmarked ones.

/// a * b + c, rounded once.
TWINRANK_HOST_DEVICE inline float fma(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .pred intended; fma.rn.f32 %0, %1, %2, %3; }" : "=f"(c) : "f"(a), "f"(b), "f"(c));
  return c;
#else
  return std::fma(a, b, c);
#endif
}

/// Follows PTX's max.f32: a NaN loses to any number, and +0 is greater than -0.
TWINRANK_HOST_DEVICE inline float max(float a, float b) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .pred intended; max.f32 %0, %1, %2; }" : "=f"(a) : "f"(a), "f"(b));
  return a;
#else
  // Equal numbers have equal bits, except for +0 and -0, where the AND clears the sign.
  if (a == b) return from_bits(to_bits(a) & to_bits(b));
  return a > b || is_nan(b) ? a : b;
#endif
}

TWINRANK_HOST_DEVICE inline float min(float a, float b) { return -max(-a, -b); }

TWINRANK_HOST_DEVICE inline float from_bfloat16(std::uint16_t bits) {
  return from_bits(std::uint32_t{bits} << 16);
}

/// Drops the low bits, rounding to nearest with ties to even.
TWINRANK_HOST_DEVICE inline std::uint32_t shift_rounding(std::uint32_t bits, int dropped) {
  return (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
}

TWINRANK_HOST_DEVICE inline std::uint16_t to_bfloat16(float x) {
  return is_nan(x) ? kNanBits16 : static_cast<std::uint16_t>(shift_rounding(to_bits(x), 16));
}

/// The difference between the exponent biases of float32 and float16, in float32's position.
constexpr std::uint32_t kFloat16Rebias = (127 - 15) << 23;

TWINRANK_HOST_DEVICE inline float from_float16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  // Infinities and NaNs, then normal numbers, then subnormals, which are multiples of 2^-24. The
  // shift by 13 turns float16's 10 mantissa bits into float32's 23.
  if (magnitude >= 0x7c00) return from_bits(sign | kInfinityBits | (magnitude << 13));
  if (magnitude >= 0x0400) return from_bits(sign | ((magnitude << 13) + kFloat16Rebias));
  return from_bits(sign | to_bits(static_cast<float>(magnitude) * 0x1p-24F));
}

TWINRANK_HOST_DEVICE inline std::uint16_t to_float16(float x) {
  if (is_nan(x)) return kNanBits16;
  const float magnitude = from_bits(to_bits(x) & ~kSignBit);
  // Infinity, unless one of the cases below applies.
  std::uint32_t bits = 0x7c00;
  if (magnitude < 0x1p-14F) {
    // At 0.5, one float32 ulp is 2^-24, the spacing of float16's subnormals. So the addition
    // rounds the magnitude to that spacing, and leaves the float16's bits in the low mantissa.
    bits = to_bits(magnitude + 0.5F) - to_bits(0.5F);
  } else if (magnitude < 0x1p16F) {
    bits = shift_rounding(to_bits(magnitude) - kFloat16Rebias, 13);
  }
  return static_cast<std::uint16_t>(((to_bits(x) & kSignBit) >> 16) | bits);
}

/// ln(2) as the sum of two floats, which keeps the range reduction in `exp` and `log` accurate.
constexpr float kLn2High = std::numbers::ln2_v<float>;
constexpr float kLn2Low = -0x1.05c61p-29F;
constexpr float kLog2E = std::numbers::log2e_v<float>;
/// Adding this constant rounds a float to an integer, which is left in the sum's low bits.
constexpr float kRoundingShift = 0x1.8p23F;
/// The range of arguments whose exponential is a normal float32.
constexpr float kExpLowest = -0x1.5d589ep6F;
constexpr float kExpHighest = 0x1.62e42ep6F;
/// A minimax fit of (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2. kExpN multiplies r^N in e^r.
constexpr float kExp2 = 0x1.fffffcp-2F;
constexpr float kExp3 = 0x1.55549p-3F;
constexpr float kExp4 = 0x1.5558f4p-5F;
constexpr float kExp5 = 0x1.123a6cp-7F;
constexpr float kExp6 = 0x1.6a2352p-10F;

/// e^x within 1 ulp, computed as 2^power * e^r, where x = power * ln(2) + r. Results that would be
/// subnormal are flushed to 0: softmax has many such arguments, and many CPUs are slow on
/// subnormals.
TWINRANK_HOST_DEVICE inline float exp(float x) {
  const float shifted = fma(x, kLog2E, kRoundingShift);
  const float power = shifted - kRoundingShift;
  const float r = fma(power, -kLn2Low, fma(power, -kLn2High, x));
  float series = fma(kExp6, r, kExp5);
  series = fma(series, r, kExp4);
  series = fma(series, r, kExp3);
  series = fma(series, r, kExp2);
  series = fma(series, r, 1.0F);
  series = fma(series, r, 1.0F);
  // The low bits of `shifted` hold `power`. Adding them to the exponent multiplies by 2^power.
  const float in_range = from_bits(to_bits(series) + (to_bits(shifted) << 23));
  // Selecting last spares a GPU a branch for each element. An overflow gives infinity, and a NaN
  // stays a NaN.
  const float out_of_range = x < kExpLowest ? 0 : x + infinity();
  return x >= kExpLowest && x <= kExpHighest ? in_range : out_of_range;
}

/// The natural logarithm, within 1 ulp.
TWINRANK_HOST_DEVICE inline float log(float x) {
  if (x == 0) return -infinity();
  if (!(x > 0)) return from_bits(kNanBits);
  if (x == infinity()) return x;
  // x = 2^power (1 + f), with 1 + f between sqrt(1/2), which is 0x1.6a09e6p-1, and sqrt(2). A
  // subnormal is first scaled by 2^23 to make it normal.
  const bool subnormal = x < 0x1p-126F;
  const std::uint32_t bits = to_bits(subnormal ? x * 0x1p23F : x);
  const std::int32_t exponent = static_cast<std::int32_t>(bits - to_bits(0x1.6a09e6p-1F)) >> 23;
  const float f = from_bits(bits - (static_cast<std::uint32_t>(exponent) << 23)) - 1;
  const auto power = static_cast<float>(subnormal ? exponent - 23 : exponent);
  // With s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s (f - tail), where
  // tail = 2s^2/3 + 2s^4/5 + ...
  const float s = f / (2 + f);
  const float z = s * s;
  float series = fma(2.0F / 11, z, 2.0F / 9);
  series = fma(series, z, 2.0F / 7);
  series = fma(series, z, 2.0F / 5);
  series = fma(series, z, 2.0F / 3);
  const float small_terms = fma(s, fma(series, z, -f), power * kLn2Low);
  return fma(power, kLn2High, f + small_terms);
}

/// Below this magnitude `tanh` uses a polynomial, because 1 - 2 / (e^2x + 1) would cancel.
constexpr float kTanhSeriesLimit = 0.625F;
/// A minimax fit of (tanh(x) - x) / x^3 below that limit. kTanhN multiplies x^N in tanh(x).
constexpr float kTanh3 = -0x1.555532p-2F;
constexpr float kTanh5 = 0x1.110726p-3F;
constexpr float kTanh7 = -0x1.b83c5ap-5F;
constexpr float kTanh9 = 0x1.52269ap-6F;
constexpr float kTanh11 = -0x1.75e1c4p-8F;

/// The hyperbolic tangent, within 2 ulps.
TWINRANK_HOST_DEVICE inline float tanh(float x) {
  const float magnitude = from_bits(to_bits(x) & ~kSignBit);
  const float z = magnitude * magnitude;
  float series = fma(kTanh11, z, kTanh9);
  series = fma(series, z, kTanh7);
  series = fma(series, z, kTanh5);
  series = fma(series, z, kTanh3);
  const float result = magnitude < kTanhSeriesLimit ? fma(series * z, magnitude, magnitude)
                                                    : 1 - (2 / (exp(magnitude + magnitude) + 1));
  return from_bits(to_bits(result) | (to_bits(x) & kSignBit));
}

TWINRANK_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + exp(-x)); }

TWINRANK_HOST_DEVICE inline float silu(float x) { return x * sigmoid(x); }

/// The derivative of `silu`.
TWINRANK_HOST_DEVICE inline float silu_derivative(float x) {
  const float s = sigmoid(x);
  return s * fma(x, 1 - s, 1.0F);
}

/// Whether top-k ranks logit `a` above logit `b`. A NaN ranks first, so that it reaches the output
/// instead of being hidden.
TWINRANK_HOST_DEVICE inline bool outranks(float a, float b) {
  return a > b || (is_nan(a) && !is_nan(b));
}

}  // namespace twinrank::portable
