// The softmax between attention's two GEMMs, and its gradient. docs/arithmetic.md has the formulas.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_SOFTMAX_INL_H
#undef TWINRANK_SIMD_SOFTMAX_INL_H
#else
#define TWINRANK_SIMD_SOFTMAX_INL_H
#endif

#include <algorithm>
#include <array>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// A RowMask for one vector of queries, with a query in each lane.
struct LaneMask {
  HWY_INLINE LaneMask(const RowMask& mask, std::int64_t query, Extent pairs)
      : first(splat(0)),
        end(splat(static_cast<float>(pairs.rows))),
        any{0, pairs.rows},
        all{0, pairs.rows} {
    if (!mask) return;
    // Lanes past the last query repeat its range.
    const std::int64_t last = std::min(query + kLanes, pairs.columns) - 1;
    std::array<float, kLanes> firsts{};
    std::array<float, kLanes> ends{};
    for (std::int64_t lane = 0; lane < kLanes; ++lane) {
      const TokenRange keys = mask[std::min(query + lane, last)];
      firsts[lane] = static_cast<float>(keys.first);
      ends[lane] = static_cast<float>(keys.end);
    }
    first = load(firsts.data());
    end = load(ends.data());
    any = {mask[query].first, mask[last].end};
    all = {mask[last].first, std::max(mask[last].first, mask[query].end)};
  }

  HWY_INLINE hn::Mask<Tag> has(std::int64_t key) const {
    const Vector index = splat(static_cast<float>(key));
    return hn::And(hn::Ge(index, first), hn::Lt(index, end));
  }
  HWY_INLINE hn::Mask<Tag> has_some() const { return hn::Lt(first, end); }

  Vector first;
  Vector end;
  /// The keys that at least one lane has, and the keys that all lanes have.
  TokenRange any;
  TokenRange all;
};

/// internal::ScoreFunction for vectors. The choice of function is a template argument, which keeps
/// the test out of the loops.
template <bool kIsCapped>
struct VectorScores {
  HWY_INLINE explicit VectorScores(const ScoreFunction& function)
      : scale(splat(function.scale)),
        softcap(splat(function.softcap)),
        scale_over_softcap(splat(function.scale_over_softcap)) {}

  HWY_INLINE Vector tanh_of(Vector dot) const { return tanh(hn::Mul(dot, scale_over_softcap)); }
  HWY_INLINE Vector score(Vector dot) const {
    return kIsCapped ? hn::Mul(softcap, tanh_of(dot)) : hn::Mul(dot, scale);
  }

  Vector scale;
  Vector softcap;
  Vector scale_over_softcap;
};

/// Turns one vector of queries' dot products into masked scores in place, for the keys that any of
/// the queries sees. Returns each query's new running maximum.
template <bool kIsCapped>
HWY_INLINE Vector to_scores(const SoftmaxStep& step, std::int64_t query, const LaneMask& visible) {
  const FloatTile scores = step.scores.from(0, query);
  const VectorScores<kIsCapped> function(step.score_function);
  // With the score as its first argument, Max ignores a NaN score on every target.
  Vector max = load(step.max + query);
  max = hn::IfThenElse(hn::Eq(max, max), max, splat(-portable::infinity()));
  for (std::int64_t key = visible.all.first; key < visible.all.end; ++key) {
    const Vector score = function.score(load(scores.row(key)));
    store(score, scores.row(key));
    max = hn::Max(score, max);
  }
  for (const TokenRange edge : {TokenRange{visible.any.first, visible.all.first},
                                TokenRange{visible.all.end, visible.any.end}}) {
    for (std::int64_t key = edge.first; key < edge.end; ++key) {
      const Vector score = hn::IfThenElse(visible.has(key), function.score(load(scores.row(key))),
                                          splat(-portable::infinity()));
      store(score, scores.row(key));
      max = hn::Max(score, max);
    }
  }
  // Targets disagree about the maximum of -0 and +0. Adding 0 turns either answer into +0.
  return hn::Add(max, splat(0));
}

/// Replaces the scores of `keys` with exp(score - shift), and those of the block's other keys with
/// 0. Returns the sum, taken in the order of the keys.
HWY_INLINE Vector exponentiate(FloatTile scores, TokenRange keys, std::int64_t block_keys,
                               Vector shift) {
  Vector sum = splat(0);
  for (std::int64_t key = 0; key < keys.first; ++key) store(splat(0), scores.row(key));
  for (std::int64_t key = keys.first; key < keys.end; ++key) {
    const Vector probability = exp(hn::Sub(load(scores.row(key)), shift));
    store(probability, scores.row(key));
    sum = hn::Add(sum, probability);
  }
  for (std::int64_t key = keys.end; key < block_keys; ++key) store(splat(0), scores.row(key));
  return sum;
}

/// Sums over the keys in the tensor-core kernels' order. There, four threads share a row and take
/// two consecutive keys each in turn, which makes four partial sums.
HWY_INLINE Vector interleaved_sum(FloatTile probabilities, TokenRange keys) {
  Registers<internal::kRowSumChains> partial_sums;
  for (std::int64_t key = keys.first; key < keys.end; ++key) {
    Vector& partial_sum = partial_sums[static_cast<int>(key / 2 % internal::kRowSumChains)];
    partial_sum = hn::Add(partial_sum, load(probabilities.row(key - keys.first)));
  }
  return hn::Add(hn::Add(partial_sums[0], partial_sums[1]),
                 hn::Add(partial_sums[2], partial_sums[3]));
}

/// Each lane holds one query, so a query's sum runs over the keys in order at any vector width.
inline void softmax_step(const SoftmaxStep& step) {
  const std::int64_t keys = step.extent.rows;
  for (std::int64_t query = 0; query < step.extent.columns; query += kLanes) {
    const FloatTile scores = step.scores.from(0, query);
    const LaneMask visible(step.visible, query, step.extent);
    const Vector max = step.score_function.is_capped() ? to_scores<true>(step, query, visible)
                                                       : to_scores<false>(step, query, visible);
    // A query that has seen no key is shifted by 0, since -inf - (-inf) would be NaN.
    const Vector shift = hn::IfThenZeroElse(hn::Eq(max, splat(-portable::infinity())), max);
    Vector block_sum = exponentiate(scores, visible.any, keys, shift);
    if (step.interleaves_sum) {
      block_sum = interleaved_sum(scores, {step.first_key, step.first_key + keys});
    }
    const Vector old_max = load(step.max + query);
    const Vector old_sum = load(step.sum + query);
    const Vector rescale = exp(hn::Sub(old_max, shift));
    const auto takes_step = LaneMask(step.summed, query, step.extent).has_some();
    store(hn::IfThenElse(takes_step, rescale, splat(1)), step.rescale + query);
    store(hn::IfThenElse(takes_step, fused(old_sum, rescale, block_sum), old_sum),
          step.sum + query);
    store(hn::IfThenElse(takes_step, max, old_max), step.max + query);
  }
}

/// P = exp(score - log-sum-exp), and the gradient of q.k is P * (dout.v - delta) * scale, times the
/// slope of any cap.
template <bool kIsCapped>
HWY_INLINE void differentiate_row(const SoftmaxGradient& gradient, std::int64_t query,
                                  TokenRange keys) {
  const VectorScores<kIsCapped> function(gradient.score_function);
  const Vector softmax_lse = splat(gradient.softmax_lse[query]);
  const Vector delta = splat(gradient.delta[query]);
  float* scores = gradient.scores.row(query);
  float* grad_scores = gradient.grad_scores.row(query);
  for (std::int64_t key = keys.first - (keys.first % kLanes); key < keys.end; key += kLanes) {
    const Vector dot = load(scores + key);
    const Vector cap_tanh = kIsCapped ? function.tanh_of(dot) : splat(0);
    const Vector score = kIsCapped ? hn::Mul(function.softcap, cap_tanh) : function.score(dot);
    const Vector probability = exp(hn::Sub(score, softmax_lse));
    const Vector centred = hn::Sub(load(grad_scores + key), delta);
    const Vector uncapped = hn::Mul(hn::Mul(probability, centred), function.scale);
    const Vector grad =
        kIsCapped ? hn::Mul(uncapped, fused(hn::Neg(cap_tanh), cap_tanh, splat(1))) : uncapped;
    store(probability, scores + key);
    store(grad, grad_scores + key);
  }
}

inline void softmax_gradient(const SoftmaxGradient& gradient) {
  const auto [queries, all_keys] = gradient.extent;
  for (std::int64_t query = 0; query < queries; ++query) {
    const TokenRange keys = gradient.visible ? gradient.visible[query] : TokenRange{0, all_keys};
    if (gradient.score_function.is_capped()) {
      differentiate_row<true>(gradient, query, keys);
    } else {
      differentiate_row<false>(gradient, query, keys);
    }
    if (!gradient.visible) continue;
    for (float* row : {gradient.scores.row(query), gradient.grad_scores.row(query)}) {
      std::fill(row, row + keys.first, 0.0F);
      std::fill(row + keys.end, row + all_keys, 0.0F);
    }
  }
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
