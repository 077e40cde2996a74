// One block of a tensor core's sum, for a vector of columns. It is TensorCores::add_block in
// float32 and 32-bit integers, which are exact while the block's exponent is not extreme.

// Highway includes this file once for each target, so its guard toggles.
#if defined(TWINRANK_SIMD_CORE_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_CORE_BLOCK_INL_H
#undef TWINRANK_SIMD_CORE_BLOCK_INL_H
#else
#define TWINRANK_SIMD_CORE_BLOCK_INL_H
#endif

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// One row's terms of a block, and those of a strip's columns from some column on. Exponents have
/// 16 bits, and those of two consecutive terms share a word.
struct CoreBlock {
  const float* a;
  const std::int32_t* a_exponents;
  /// Their rows are kStripColumns apart.
  const float* b;
  const std::int32_t* b_exponents;
};

/// TensorCores::add_block itself, for each of some columns.
HWY_NOINLINE inline void add_block_by_column(CoreBlock block, TensorCores cores, float* sums,
                                             std::int64_t columns) {
  const auto terms = static_cast<std::size_t>(cores.block_terms);
  std::array<float, internal::kMmaTerms> b{};
  for (std::int64_t j = 0; j < columns; ++j) {
    for (std::size_t k = 0; k < terms; ++k) b[k] = block.b[(k * kStripColumns) + j];
    sums[j] = cores.add_block({block.a, terms}, {b.data(), terms}, sums[j]);
  }
}

using IntTag = hn::RebindToSigned<Tag>;
using Ints = hn::Vec<IntTag>;

HWY_INLINE Ints ints(std::int32_t x) { return hn::Set(IntTag(), x); }

/// Stand-ins for exponents. A product with a zero loses to all others, and one with an infinity or
/// a NaN is extreme.
constexpr int kExponentOfZero = -1000;
constexpr int kExponentOfNonFinite = 4000;

HWY_INLINE Ints exponents_of(Vector x, int least) {
  const Ints magnitude = hn::And(hn::BitCast(IntTag(), x), ints(0x7fffffff));
  const Ints stored = hn::Sub(hn::ShiftRight<23>(magnitude), ints(127));
  return hn::IfThenElse(hn::Eq(magnitude, ints(0)), ints(kExponentOfZero),
                        hn::IfThenElse(hn::Eq(stored, ints(128)), ints(kExponentOfNonFinite),
                                       hn::Max(stored, ints(least))));
}

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

template <int kTerms, int kVectors>
HWY_INLINE bool try_core_block(CoreBlock /*block*/, int /*fraction_bits*/, float* /*sums*/) {
  return false;
}

#else

/// Within these, no scale or result leaves float32's normal numbers, and a product that does is
/// too small to count.
constexpr int kLeastPlainExponent = -100;
constexpr int kMostPlainExponent = 120;

/// Highway's conversion spends three more instructions on saturating.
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

HWY_INLINE Vector inverse_of_power(Vector power_of_two) {
  return hn::BitCast(Tag(), hn::Sub(ints(254 << 23), hn::BitCast(IntTag(), power_of_two)));
}

/// Of the non-zero terms, the accumulator among them.
template <int kTerms>
HWY_INLINE Ints largest_exponent(const CoreBlock& block, std::int64_t column, Vector c) {
  const hn::Repartition<std::int16_t, Tag> halves;
  auto largest = hn::Undefined(halves);
#pragma GCC unroll 8
  for (std::int64_t pair = 0; pair < kTerms / 2; ++pair) {
    const Ints a = ints(block.a_exponents[pair]);
    const Ints b = hn::LoadU(IntTag(), block.b_exponents + (pair * kStripColumns) + column);
    const auto products = hn::Add(hn::BitCast(halves, a), hn::BitCast(halves, b));
    largest = pair == 0 ? products : hn::Max(largest, products);
  }
  const Ints both = hn::BitCast(IntTag(), largest);
  const Ints of_products = hn::ShiftRight<16>(hn::Max(both, hn::ShiftLeft<16>(both)));
  // A subnormal or non-finite accumulator is extreme, if it matters at all.
  const Ints of_c = hn::Sub(hn::ShiftRight<23>(hn::BitCast(IntTag(), hn::Abs(c))), ints(127));
  return hn::IfThenElse(hn::RebindMask(IntTag(), hn::Eq(c, splat(0))), of_products,
                        hn::Max(of_products, of_c));
}

/// x + y, which can need 33 bits. Its two parts are exact as floats, so their sum's error is known.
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

/// Advances some vectors of sums, or leaves them if an exponent is extreme. One vector's steps each
/// wait for the last, so it takes several side by side to keep a processor busy.
template <int kTerms, int kVectors>
HWY_INLINE bool try_core_block(CoreBlock block, int fraction_bits, float* sums) {
  Registers<kVectors> to_units;
  auto is_extreme = hn::FirstN(IntTag(), 0);
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const Ints largest = largest_exponent<kTerms>(block, v * kLanes, load(sums + (v * kLanes)));
    const Ints plain =
        hn::Min(hn::Max(largest, ints(kLeastPlainExponent)), ints(kMostPlainExponent));
    const auto has_terms = hn::Gt(largest, ints(kExponentOfZero / 2));
    is_extreme = hn::Or(is_extreme, hn::AndNot(hn::Eq(largest, plain), has_terms));
    to_units[v] = two_to_the(hn::Sub(ints(fraction_bits), plain));
  }
  if (HWY_UNLIKELY(!hn::AllFalse(IntTag(), is_extreme))) return false;

  // Sixteen products of less than 2^27 units each fit in 32 bits.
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
