#pragma once

// One head of attention on a whole sequence, with a token in each row.

#include "references/matrix.h"

namespace twinrank::validate::references {

struct AttentionRules {
  Precision precision;
  bool causal = false;
  double scale = 1;
  /// In how many blocks the code under test meets the keys.
  std::int64_t ring_size = 1;
  std::int64_t heads_per_kv_head = 1;
};

struct Head {
  Matrix q, k, v;
};

struct HeadResults {
  Matrix out;
  /// One column.
  Matrix softmax_lse;
};

struct HeadGradients {
  Matrix dq, dk, dv;
};

HeadResults attend(const Head& head, const AttentionRules& rules);

HeadGradients attend_backward(const Head& head, const HeadResults& forward, const Matrix& dout,
                              const AttentionRules& rules);

}  // namespace twinrank::validate::references
