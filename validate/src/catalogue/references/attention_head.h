#pragma once

// The float64 reference for one attention head on a whole sequence. Each matrix has one row for
// each token, and carries the variances of its rounding errors. The notation is FlashAttention's: S
// = scale Q K^T, P = softmax(S), and out = P V.

#include "catalogue/references/matrix.h"

namespace twinrank::validate::references {

struct AttentionSettings {
  Precision precision;
  bool causal = false;
  double scale = 1;
  /// The number of key blocks whose results the code under test merges.
  std::int64_t ring_size = 1;
  std::int64_t heads_per_kv_head = 1;
};

struct Head {
  Matrix q, k, v;
};

struct HeadResults {
  Matrix out;
  /// The log-sum-exp of each row of S, as a single column.
  Matrix softmax_lse;
};

struct HeadGradients {
  Matrix dq, dk, dv;
};

HeadResults attend(const Head& head, const AttentionSettings& settings);

HeadGradients attend_backward(const Head& head, const HeadResults& forward, const Matrix& dout,
                              const AttentionSettings& settings);

}  // namespace twinrank::validate::references
