// Elementwise functions on rows. Each handles whole vectors first, and then the remaining elements
// with the scalar functions, which give the same bits.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_ROWS_INL_H
#undef TWINRANK_SIMD_ROWS_INL_H
#else
#define TWINRANK_SIMD_ROWS_INL_H
#endif

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

inline void add(std::span<float> x, const float* y) {
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) store(hn::Add(load(&x[i]), load(y + i)), &x[i]);
  for (; i < x.size(); ++i) x[i] += y[i];
}

inline void add_scaled(std::span<float> x, const float* y, float factor) {
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) {
    store(fused(splat(factor), load(y + i), load(&x[i])), &x[i]);
  }
  for (; i < x.size(); ++i) x[i] = std::fma(factor, y[i], x[i]);
}

inline void scale(std::span<float> x, float factor) {
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) store(hn::Mul(load(&x[i]), splat(factor)), &x[i]);
  for (; i < x.size(); ++i) x[i] *= factor;
}

inline void scale_by_both(std::span<float> x, float factor, const float* factors) {
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) {
    store(hn::Mul(load(&x[i]), hn::Mul(splat(factor), load(factors + i))), &x[i]);
  }
  for (; i < x.size(); ++i) x[i] *= factor * factors[i];
}

inline void add_scaled_by_both(std::span<float> x, const float* y, float factor,
                               const float* factors) {
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) {
    store(fused(hn::Mul(splat(factor), load(factors + i)), load(y + i), load(&x[i])), &x[i]);
  }
  for (; i < x.size(); ++i) x[i] = std::fma(factor * factors[i], y[i], x[i]);
}

inline float amax(std::span<const float> x) {
  Vector by_lane = splat(0);
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) {
    const Vector magnitude = hn::Abs(load(&x[i]));
    by_lane = hn::IfThenElse(hn::Gt(magnitude, by_lane), magnitude, by_lane);
  }
  float largest = hn::GetLane(hn::MaxOfLanes(Tag(), by_lane));
  for (; i < x.size(); ++i) largest = portable::max(largest, std::abs(x[i]));
  return largest;
}

inline void divide(std::span<float> x, float divisor) {
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) store(hn::Div(load(&x[i]), splat(divisor)), &x[i]);
  for (; i < x.size(); ++i) x[i] /= divisor;
}

inline void exp_shifted(std::span<float> x, float shift) {
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) store(exp(hn::Sub(load(&x[i]), splat(shift))), &x[i]);
  for (; i < x.size(); ++i) x[i] = portable::exp(x[i] - shift);
}

inline void sigmoid_row(std::span<float> x) {
  std::size_t i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) store(sigmoid(load(&x[i])), &x[i]);
  for (; i < x.size(); ++i) x[i] = portable::sigmoid(x[i]);
}

inline void swiglu(std::span<float> gate, const float* up) {
  std::size_t i = 0;
  for (; i + kLanes <= gate.size(); i += kLanes) {
    const Vector x = load(&gate[i]);
    store(hn::Mul(hn::Mul(x, sigmoid(x)), load(up + i)), &gate[i]);
  }
  for (; i < gate.size(); ++i) gate[i] = portable::silu(gate[i]) * up[i];
}

inline void swiglu_backward(std::span<float> gate, float* up, const float* grad_out) {
  std::size_t i = 0;
  for (; i + kLanes <= gate.size(); i += kLanes) {
    const Vector x = load(&gate[i]);
    const Vector s = sigmoid(x);
    store(hn::Mul(hn::Mul(load(grad_out + i), load(up + i)), silu_derivative(x, s)), &gate[i]);
    store(hn::Mul(load(grad_out + i), hn::Mul(x, s)), up + i);
  }
  for (; i < gate.size(); ++i) {
    const float x = gate[i];
    gate[i] = grad_out[i] * up[i] * portable::silu_derivative(x);
    up[i] = grad_out[i] * portable::silu(x);
  }
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
