#pragma once

// How all attention kernels apply an internal::ScoreFunction. They choose between the capped and
// the plain function once for a whole tile, so attention without a cap pays one branch for it.

#include "kernels/elements.cuh"

namespace twinrank::cuda::kernels {

using internal::ScoreFunction;

struct Score {
  float value;
  /// The cap's derivative, which multiplies the score's gradient. It is 1 without a cap.
  float slope;
};

TWINRANK_DEVICE Score capped_score(const ScoreFunction& function, float dot) {
  const float tanh = function.tanh_of(dot);
  return {function.softcap * tanh, ScoreFunction::cap_slope(tanh)};
}

/// Calls `use(score_of)`, where `score_of` turns a dot product into a Score without a branch.
template <typename Use>
TWINRANK_DEVICE void visit_score_function(const ScoreFunction& function, const Use& use) {
  if (function.is_capped()) {
    use([&](float dot) { return capped_score(function, dot); });
  } else {
    use([&](float dot) { return Score{dot * function.scale, 1}; });
  }
}

}  // namespace twinrank::cuda::kernels
