// A vectorised TensorCores::add_block, for several output columns at once. A block is the 8 or 16
// products along K that a tensor core adds to its accumulator in one step: it aligns them to their
// largest exponent, truncates each, and rounds their sum toward zero.
//
// The scalar model works in float64. This version uses float32 and int32, which give the same bits
// unless the block's largest exponent is extreme; the caller then falls back to the scalar model.
// Throughout, 23 is the number of float32's mantissa bits, and 127 its exponent bias.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_TENSOR_CORE_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_TENSOR_CORE_BLOCK_INL_H
#undef TWINRANK_SIMD_TENSOR_CORE_BLOCK_INL_H
#else
#define TWINRANK_SIMD_TENSOR_CORE_BLOCK_INL_H
#endif

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// The operands of one block: a row of A, and a strip of columns of B. Exponents are precomputed as
/// 16-bit integers, with those of two consecutive k packed into each int32.
struct TensorCoreBlock {
  const float* a;
  const std::int32_t* a_exponents;
  /// The rows of `b` and of `b_exponents` are kStripColumns elements apart.
  const float* b;
  const std::int32_t* b_exponents;
};

/// The slow path: calls the scalar model once for each column.
HWY_NOINLINE inline void add_block_by_column(TensorCoreBlock block, TensorCores tensor_cores,
                                             float* sums, std::int64_t columns) {
  const auto terms = static_cast<std::size_t>(tensor_cores.block_terms);
  std::array<float, internal::kMmaTerms> b{};
  for (std::int64_t j = 0; j < columns; ++j) {
    for (std::size_t k = 0; k < terms; ++k) b[k] = block.b[(k * kStripColumns) + j];
    sums[j] = tensor_cores.add_block({block.a, terms}, {b.data(), terms}, sums[j]);
  }
}

using IntTag = hn::RebindToSigned<Tag>;
using Ints = hn::Vec<IntTag>;

HWY_INLINE Ints ints(std::int32_t x) { return hn::Set(IntTag(), x); }

/// Sentinel exponents. A product with a zero gets an exponent below all real ones, and a product
/// with an infinity or a NaN gets an exponent that forces the slow path.
constexpr int kExponentOfZero = -1000;
constexpr int kExponentOfNonFinite = 4000;

/// The exponent of each lane, which is `least` for subnormals and a sentinel for the cases above.
HWY_INLINE Ints exponents_of(Vector x, int least) {
  const Ints magnitude = hn::And(hn::BitCast(IntTag(), x), ints(0x7fffffff));
  const Ints exponent = hn::Sub(hn::ShiftRight<23>(magnitude), ints(127));
  return hn::IfThenElse(hn::Eq(magnitude, ints(0)), ints(kExponentOfZero),
                        hn::IfThenElse(hn::Eq(exponent, ints(128)), ints(kExponentOfNonFinite),
                                       hn::Max(exponent, ints(least))));
}

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

/// The scalar targets have no fast path.
template <int kTerms, int kVectors>
HWY_INLINE bool try_fast_block(TensorCoreBlock /*block*/, int /*fraction_bits*/, float* /*sums*/) {
  return false;
}

#else

/// The fast path needs the block's largest exponent in this range. Then every scale factor and
/// result is a normal float32, and any product that underflows would be truncated to 0 anyway.
constexpr int kMinFastExponent = -100;
constexpr int kMaxFastExponent = 120;

/// Converts to int32, toward zero. Highway's conversion spends three more instructions on
/// saturation, which these values never need.
HWY_INLINE Ints truncated(Vector x) {
#if HWY_TARGET == HWY_AVX3
  return Ints{_mm512_maskz_cvttps_epi32(0xffff, x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Ints{_mm256_cvttps_epi32(x.raw)};
#else
  return hn::ConvertTo(IntTag(), x);
#endif
}

HWY_INLINE Vector two_to_the(Ints power) {
  return hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::Add(power, ints(127))));
}

/// The biased exponents of 2^e and 2^-e add up to 2 x 127.
HWY_INLINE Vector inverse_of_power(Vector power_of_two) {
  return hn::BitCast(Tag(), hn::Sub(ints(254 << 23), hn::BitCast(IntTag(), power_of_two)));
}

/// The largest exponent among a block's non-zero products and its accumulator `c`.
template <int kTerms>
HWY_INLINE Ints largest_exponent(const TensorCoreBlock& block, std::int64_t column, Vector c) {
  const hn::Repartition<std::int16_t, Tag> halves;
  auto largest = hn::Undefined(halves);
#pragma GCC unroll 8
  for (std::int64_t pair = 0; pair < kTerms / 2; ++pair) {
    const Ints a = ints(block.a_exponents[pair]);
    const Ints b = hn::LoadU(IntTag(), block.b_exponents + (pair * kStripColumns) + column);
    const auto products = hn::Add(hn::BitCast(halves, a), hn::BitCast(halves, b));
    largest = pair == 0 ? products : hn::Max(largest, products);
  }
  // Each int32 holds one maximum for the even k and one for the odd k. Take the larger of the two.
  const Ints both = hn::BitCast(IntTag(), largest);
  const Ints of_products = hn::ShiftRight<16>(hn::Max(both, hn::ShiftLeft<16>(both)));
  // A subnormal or non-finite accumulator forces the slow path if its exponent is the largest.
  const Ints of_c = hn::Sub(hn::ShiftRight<23>(hn::BitCast(IntTag(), hn::Abs(c))), ints(127));
  return hn::IfThenElse(hn::RebindMask(IntTag(), hn::Eq(c, splat(0))), of_products,
                        hn::Max(of_products, of_c));
}

/// x + y as a float32, rounded toward zero. The sum can need 33 bits, so it is split into a high
/// and a low part that are each exact in float32. The error of adding the parts is then known
/// exactly, and tells whether rounding to nearest went away from zero.
HWY_INLINE Vector sum_toward_zero(Ints x, Ints y) {
  const Ints high_units = hn::Add(hn::ShiftRight<12>(x), hn::ShiftRight<12>(y));
  const Vector high = hn::Mul(hn::ConvertTo(Tag(), high_units), splat(0x1p12F));
  const Vector low = hn::ConvertTo(Tag(), hn::Sub(hn::Add(x, y), hn::ShiftLeft<12>(high_units)));
#if HWY_TARGET == HWY_AVX3
  return Vector{
      _mm512_maskz_add_round_ps(0xffff, high.raw, low.raw, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC)};
#else
  const Vector nearest = hn::Add(high, low);
  const Vector error = hn::Sub(low, hn::Sub(nearest, high));
  const Vector minus_one_if_too_far =
      hn::VecFromMask(Tag(), hn::Lt(hn::Mul(error, nearest), splat(0)));
  return hn::BitCast(
      Tag(), hn::Add(hn::BitCast(IntTag(), nearest), hn::BitCast(IntTag(), minus_one_if_too_far)));
#endif
}

/// Adds one block to `kVectors` vectors of accumulators, and returns true. If any exponent is
/// extreme, returns false and changes nothing. Each vector's instructions depend on one another, so
/// several vectors are interleaved to keep the CPU busy.
template <int kTerms, int kVectors>
HWY_INLINE bool try_fast_block(TensorCoreBlock block, int fraction_bits, float* sums) {
  Registers<kVectors> to_units;
  auto is_extreme = hn::FirstN(IntTag(), 0);
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const Ints largest = largest_exponent<kTerms>(block, v * kLanes, load(sums + (v * kLanes)));
    const Ints clamped = hn::Min(hn::Max(largest, ints(kMinFastExponent)), ints(kMaxFastExponent));
    // A block of only zeros has an exponent near the sentinel, but needs no slow path.
    const auto has_terms = hn::Gt(largest, ints(kExponentOfZero / 2));
    is_extreme = hn::Or(is_extreme, hn::AndNot(hn::Eq(largest, clamped), has_terms));
    to_units[v] = two_to_the(hn::Sub(ints(fraction_bits), clamped));
  }
  if (HWY_UNLIKELY(!hn::AllFalse(IntTag(), is_extreme))) return false;

  // Products are truncated to integer "units" of 2^(largest exponent - fraction_bits). Each is
  // below 2^27 units, so the sum of sixteen fits in an int32.
  Registers<kVectors, IntTag> units;
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < kTerms; ++k) {
    const Vector a = splat(block.a[k]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Vector product = hn::Mul(a, load(block.b + (k * kStripColumns) + (v * kLanes)));
      units[v] = hn::Add(units[v], truncated(hn::Mul(product, to_units[v])));
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const Ints c_units = truncated(hn::Mul(load(sums + (v * kLanes)), to_units[v]));
    store(hn::Mul(sum_toward_zero(units[v], c_units), inverse_of_power(to_units[v])),
          sums + (v * kLanes));
  }
  return true;
}

#endif

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
