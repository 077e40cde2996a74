// The softmax between attention's two GEMMs, and its gradient. docs/arithmetic.md has the formulas.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_SOFTMAX_INL_H
#undef TWINRANK_SIMD_SOFTMAX_INL_H
#else
#define TWINRANK_SIMD_SOFTMAX_INL_H
#endif

#include <algorithm>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// Scales and masks the scores of one vector of queries in place, and returns each query's new
/// running maximum.
HWY_INLINE Vector scale_scores(const SoftmaxStep& step, std::int64_t query) {
  const FloatTile scores = step.scores.from(0, query);
  const Vector scale = splat(step.scale);
  const std::int64_t seen_by_all =
      std::clamp<std::int64_t>(query + step.diagonal + 1, 0, step.extent.rows);
  // With the score as its first argument, Max ignores a NaN score on every target.
  Vector max = load(step.max + query);
  max = hn::IfThenElse(hn::Eq(max, max), max, splat(-portable::infinity()));
  for (std::int64_t key = 0; key < seen_by_all; ++key) {
    const Vector score = hn::Mul(load(scores.row(key)), scale);
    store(score, scores.row(key));
    max = hn::Max(score, max);
  }
  for (std::int64_t key = seen_by_all; key < step.extent.rows; ++key) {
    const auto hidden = hn::FirstN(Tag(), std::min(key - query - step.diagonal, kLanes));
    const Vector score =
        hn::IfThenElse(hidden, splat(-portable::infinity()), hn::Mul(load(scores.row(key)), scale));
    store(score, scores.row(key));
    max = hn::Max(score, max);
  }
  // Targets disagree about the maximum of -0 and +0. Adding 0 turns either answer into +0.
  return hn::Add(max, splat(0));
}

/// Sums over the keys in the tensor-core kernels' order. There, four threads share a row and take
/// two consecutive keys each in turn, which makes four partial sums.
HWY_INLINE Vector interleaved_sum(FloatTile probabilities, std::int64_t keys) {
  Registers<internal::kRowSumChains> partial_sums;
  for (std::int64_t key = 0; key < keys; ++key) {
    Vector& partial_sum = partial_sums[static_cast<int>(key / 2 % internal::kRowSumChains)];
    partial_sum = hn::Add(partial_sum, load(probabilities.row(key)));
  }
  return hn::Add(hn::Add(partial_sums[0], partial_sums[1]),
                 hn::Add(partial_sums[2], partial_sums[3]));
}

/// Each lane holds one query, so a query's sum runs over the keys in order at any vector width.
inline void softmax_step(const SoftmaxStep& step) {
  for (std::int64_t query = 0; query < step.extent.columns; query += kLanes) {
    const FloatTile scores = step.scores.from(0, query);
    const Vector max = scale_scores(step, query);
    // A query that has seen no key is shifted by 0, since -inf - (-inf) would be NaN.
    const Vector shift = hn::IfThenZeroElse(hn::Eq(max, splat(-portable::infinity())), max);
    Vector block_sum = splat(0);
    for (std::int64_t key = 0, keys = step.extent.rows; key < keys; ++key) {
      const Vector probability = exp(hn::Sub(load(scores.row(key)), shift));
      store(probability, scores.row(key));
      block_sum = hn::Add(block_sum, probability);
    }
    if (step.interleaves_sum) block_sum = interleaved_sum(scores, step.extent.rows);
    const Vector rescale = exp(hn::Sub(load(step.max + query), shift));
    store(rescale, step.rescale + query);
    store(fused(load(step.sum + query), rescale, block_sum), step.sum + query);
    store(max, step.max + query);
  }
}

/// P = exp(score * scale - log-sum-exp), and the gradient of q.k is P * (dout.v - delta) * scale.
inline void softmax_gradient(const SoftmaxGradient& gradient) {
  const Vector scale = splat(gradient.scale);
  const Extent extent = gradient.extent;
  for (std::int64_t query = 0; query < extent.rows; ++query) {
    const Vector softmax_lse = splat(gradient.softmax_lse[query]);
    const Vector delta = splat(gradient.delta[query]);
    float* scores = gradient.scores.row(query);
    float* grad_scores = gradient.grad_scores.row(query);
    for (std::int64_t key = 0; key < extent.columns; key += kLanes) {
      const Vector probability = exp(hn::Sub(hn::Mul(load(scores + key), scale), softmax_lse));
      const Vector centred = hn::Sub(load(grad_scores + key), delta);
      store(probability, scores + key);
      store(hn::Mul(hn::Mul(probability, centred), scale), grad_scores + key);
    }
  }
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
