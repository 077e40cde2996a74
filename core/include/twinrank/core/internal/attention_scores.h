#pragma once

// The scalar steps of attention that soft-capping and sinks change, for host and device.
// docs/arithmetic.md gives the same formulas.

#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::internal {

/// Turns the dot product of a query and a key into a score.
struct ScoreFunction {
  /// A `softcap` of 0 means none.
  static ScoreFunction of(float scale, float softcap = 0) {
    return {scale, softcap, softcap > 0 ? scale / softcap : 0};
  }

  TWINRANK_HOST_DEVICE bool is_capped() const { return softcap > 0; }
  /// Only for a capped function. The score is `softcap` times this value.
  TWINRANK_HOST_DEVICE float tanh_of(float dot) const {
    return portable::tanh(dot * scale_over_softcap);
  }
  TWINRANK_HOST_DEVICE float score(float dot) const {
    return is_capped() ? softcap * tanh_of(dot) : dot * scale;
  }
  /// The derivative of the capped score with respect to the scaled one, 1 - tanh^2.
  TWINRANK_HOST_DEVICE static float cap_slope(float tanh) {
    return portable::fma(-tanh, tanh, 1.0F);
  }

  float scale = 1;
  float softcap = 0;
  float scale_over_softcap = 0;
};

/// One query's softmax statistics after a sink has joined them. A sink is a logit with no value.
struct SoftmaxWithSink {
  TWINRANK_HOST_DEVICE static SoftmaxWithSink of(float max, float sum, float sink) {
    // Adding 0 turns a maximum of -0 into +0.
    const float new_max = portable::max(max, sink) + 0.0F;
    // If every logit is -inf, subtracting the maximum would give NaN.
    const float shift = new_max == -portable::infinity() ? 0 : new_max;
    const float rescale = portable::exp(max - shift);
    return {new_max, portable::fma(sum, rescale, portable::exp(sink - shift)), rescale};
  }

  float max;
  float sum;
  /// Multiplies the weighted values, which were summed relative to the old maximum.
  float rescale;
};

}  // namespace twinrank::internal
