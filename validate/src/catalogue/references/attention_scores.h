#pragma once

// The scores and probabilities of a block of queries, which both passes of the float64 reference
// compute. The reference works on blocks so that it never holds the whole [tokens, tokens] matrix
// S, and skips the keys that no query of a block sees.

#include <vector>

#include "catalogue/references/attention_head.h"

namespace twinrank::validate::references {

/// Consecutive queries, and the consecutive keys that any of them sees. A block's matrices are
/// [queries, keys], and their indices count from `first_query` and `first_key`.
struct QueryBlock {
  static std::int64_t count(const ReferenceMask& mask);
  static QueryBlock at(std::int64_t index, const ReferenceMask& mask);

  bool sees(std::int64_t query, std::int64_t key) const { return seen[query].contains(key); }
  Matrix query_rows(const Matrix& whole) const { return whole.slice_rows(first_query, queries); }
  Matrix key_rows(const Matrix& whole) const { return whole.slice_rows(first_key, keys); }

  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::int64_t first_key = 0;
  std::int64_t keys = 0;
  std::vector<SeenKeys> seen;
};

/// The block's part of Q K^T, or of dP = dout V^T.
Matrix query_key_gemm(const Matrix& by_query, const Matrix& by_key, const QueryBlock& block,
                      const Precision& precision);

/// The logits of a block's softmaxes.
struct Logits {
  /// S, scaled and soft-capped. Masked pairs have unspecified values.
  Matrix scores;
  /// Each query's sink, as one column. It is minus infinity in a head without a sink.
  Matrix sinks;
  /// Each query's largest logit.
  std::vector<double> largest;
};

Logits logits_of(const Head& head, const QueryBlock& block, const AttentionSettings& settings);

/// The derivative of a soft-capped score with respect to the scaled score.
Noisy softcap_derivative(Noisy score, const AttentionSettings& settings);

/// The softmax's weights, with the same shapes as the logits. Masked pairs get 0.
struct Probabilities {
  Matrix keys;
  Matrix sinks;
};

/// P = exp(S - lse), in float32. `softmax_lse` covers the whole sequence. Its error is common to a
/// whole row, so the callers add that error later.
Probabilities probabilities_of(const Logits& logits, const Matrix& softmax_lse,
                               const QueryBlock& block, const AttentionSettings& settings);

}  // namespace twinrank::validate::references
