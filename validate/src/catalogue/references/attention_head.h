#pragma once

// The float64 reference for one attention head on a whole sequence. Each matrix has one row for
// each token, and carries the variances of its rounding errors. The notation is FlashAttention's:
// S = scale Q K^T, P = softmax(S), and out = P V. A sink joins the softmax, and has no value.

#include <optional>

#include "catalogue/references/attention_mask.h"
#include "catalogue/references/matrix.h"

namespace twinrank::validate::references {

struct AttentionSettings {
  /// The settings of one group's problem, for code that merges no blocks.
  static AttentionSettings of(const Request& request);

  /// Whether the code rounds P to 16 bits, and so may use a fast exponential and a fast tanh.
  bool may_approximate() const {
    return precision.has(Rounding::Place::probabilities) &&
           is_narrow_float(precision.narrow_type());
  }

  Precision precision;
  ReferenceMask mask;
  double scale = 1;
  /// 0 stands for no soft-capping.
  double softcap = 0;
  /// The number of key blocks whose results the code under test merges.
  std::int64_t ring_size = 1;
  std::int64_t heads_per_kv_head = 1;
};

struct Head {
  Matrix q, k, v;
  /// The sink of each query, as a single column.
  std::optional<Matrix> sinks;
};

struct HeadResults {
  Matrix out;
  /// The log-sum-exp of each row of S and its sink, as a single column.
  Matrix softmax_lse;
};

struct HeadGradients {
  Matrix dq, dk, dv;
  /// Each query's term in the gradient of its sink, as a single column.
  Matrix sink_terms;
};

HeadResults attend(const Head& head, const AttentionSettings& settings);

HeadGradients attend_backward(const Head& head, const HeadResults& forward, const Matrix& dout,
                              const AttentionSettings& settings);

}  // namespace twinrank::validate::references
