// Vector versions of the functions in internal/arithmetic.h. They take the same steps, so each lane
// has the bits of the scalar function.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_MATH_INL_H
#undef TWINRANK_SIMD_MATH_INL_H
#else
#define TWINRANK_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>

#include "cpu/simd/primitives.h"
#include "twinrank/core/internal/arithmetic.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t kLanes = hn::MaxLanes(Tag());
static_assert(kMaxLanes % kLanes == 0);

/// An array of vectors that is meant to stay in registers. std::array would not do, because its
/// member functions are compiled without this target's instructions.
template <int kCount, class D = Tag>
struct Registers {
  hn::Vec<D> vectors[kCount];  // NOLINT(modernize-avoid-c-arrays)

  /// Zeroes the vectors explicitly, since `{}` does not do so on every target.
  HWY_INLINE Registers() {
#pragma GCC unroll 24
    for (auto& vector : vectors) vector = hn::Zero(D());
  }

  HWY_INLINE hn::Vec<D>& operator[](int index) { return vectors[index]; }
  HWY_INLINE const hn::Vec<D>& operator[](int index) const { return vectors[index]; }
};

/// A vector with `x` in every lane.
HWY_INLINE Vector splat(float x) { return hn::Set(Tag(), x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(Vector x, float* to) { hn::StoreU(x, Tag(), to); }

/// a * b + c with one rounding. Highway's MulAdd rounds twice on a target without an FMA
/// instruction, so such targets call std::fma for each lane.
HWY_INLINE Vector fused(Vector a, Vector b, Vector c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  std::array<std::array<float, kLanes>, 3> lanes{};
  store(a, lanes[0].data());
  store(b, lanes[1].data());
  store(c, lanes[2].data());
  for (int i = 0; i < kLanes; ++i) lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  return load(lanes[2].data());
#endif
}

/// e^x as 2^power * e^r, where x = power * ln(2) + r. A polynomial gives e^r, and `power` is then
/// added to its exponent bits. Results that would be subnormal are flushed to 0.
HWY_INLINE Vector exp(Vector x) {
  const hn::RebindToUnsigned<Tag> bits;
  const Vector shifted = fused(x, splat(portable::kLog2E), splat(portable::kRoundingShift));
  const Vector power = hn::Sub(shifted, splat(portable::kRoundingShift));
  const Vector r =
      fused(power, splat(-portable::kLn2Low), fused(power, splat(-portable::kLn2High), x));
  Vector series = fused(splat(portable::kExp6), r, splat(portable::kExp5));
  series = fused(series, r, splat(portable::kExp4));
  series = fused(series, r, splat(portable::kExp3));
  series = fused(series, r, splat(portable::kExp2));
  series = fused(series, r, splat(1));
  series = fused(series, r, splat(1));
  const Vector in_range = hn::BitCast(
      Tag(), hn::Add(hn::BitCast(bits, series), hn::ShiftLeft<23>(hn::BitCast(bits, shifted))));
  const Vector not_small = hn::IfThenElse(hn::Le(x, splat(portable::kExpHighest)), in_range,
                                          hn::Add(x, splat(portable::infinity())));
  return hn::IfThenZeroElse(hn::Lt(x, splat(portable::kExpLowest)), not_small);
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector magnitude = hn::Abs(x);
  const Vector z = hn::Mul(magnitude, magnitude);
  Vector series = fused(splat(portable::kTanh11), z, splat(portable::kTanh9));
  series = fused(series, z, splat(portable::kTanh7));
  series = fused(series, z, splat(portable::kTanh5));
  series = fused(series, z, splat(portable::kTanh3));
  const Vector near_zero = fused(hn::Mul(series, z), magnitude, magnitude);
  const auto is_near_zero = hn::Lt(magnitude, splat(portable::kTanhSeriesLimit));
  // Attention's scores are mostly far below their cap, so most vectors need no exponential.
  if (hn::AllTrue(Tag(), is_near_zero)) return hn::CopySign(near_zero, x);
  const Vector further =
      hn::Sub(splat(1), hn::Div(splat(2), hn::Add(exp(hn::Add(magnitude, magnitude)), splat(1))));
  return hn::CopySign(hn::IfThenElse(is_near_zero, near_zero, further), x);
}

HWY_INLINE Vector sigmoid(Vector x) {
  return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x))));
}

/// The derivative of SiLU.
HWY_INLINE Vector silu_derivative(Vector x, Vector sigmoid_x) {
  return hn::Mul(sigmoid_x, fused(x, hn::Sub(splat(1), sigmoid_x), splat(1)));
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
