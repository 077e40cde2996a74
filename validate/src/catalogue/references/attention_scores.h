#pragma once

// The scores and probabilities of a block of queries, a tile at a time, which both passes of the
// float64 reference compute. The reference never holds the whole [tokens, tokens] matrix S.

#include <span>
#include <vector>

#include "catalogue/references/attention_head.h"
#include "catalogue/references/attention_tiles.h"

namespace twinrank::validate::references {

/// What normalises one query's softmax.
struct Softmax {
  double lse = 0;
  /// The largest logit. Where that is unknown lse stands in, which allows slightly more error.
  double largest = 0;
};

/// The error of an element of Q K^T, or of dP = dout V^T.
SumError query_key_error(std::int64_t width, const Precision& precision);

/// A dot product with its error, given the sum of its squared terms.
inline Noisy with_dot_error(double sum, double squares, const SumError& error) {
  return {sum, (squares * error.variance_per_squared_term()) + error.variance_for(sum)};
}

/// The derivative of a soft-capped score with respect to the scaled score.
Noisy softcap_derivative(Noisy score, const AttentionSettings& settings);

/// The weight of a query's sink, which is 0 in a head without sinks.
Noisy sink_probability(const Head& head, std::int64_t query, Softmax softmax,
                       const AttentionSettings& settings);

class QueryBlock {
 public:
  /// `queries` are rising positions. All arguments must outlive the block.
  QueryBlock(const Head& head, const SummedTensor& q, const SummedTensor& k,
             std::span<const std::int64_t> queries, const AttentionSettings& settings);

  /// Each query's exact softmax. `keys` must list the whole sequence. After this, `load` must get
  /// the tiles of those keys in order.
  std::vector<Softmax> softmaxes(std::span<const std::int64_t> keys);

  /// Sets the members below for a tile. P = exp(S - lse) is computed in float32. The error of lse
  /// is common to a whole row, so the callers add that error later.
  void load(const Tile& tile, std::span<const Softmax> softmaxes);

  const LoadedRows& q() const { return q_; }
  const LoadedRows& k() const { return k_; }
  /// S, scaled and soft-capped. Masked pairs have unspecified values.
  const Matrix& scores() const { return scores_; }
  /// Masked pairs have 0.
  const Matrix& probabilities() const { return probabilities_; }

 private:
  void load_row(std::int64_t first, std::int64_t end, Softmax softmax);

  const Head* head_;
  const SummedTensor* keys_;
  std::span<const std::int64_t> queries_;
  const AttentionSettings* settings_;
  SumError dot_error_;
  /// The rounding of a logit less the row's largest, and that of one float32 operation.
  Roundoff shift_;
  Roundoff float32_ = Roundoff::of(DType::float32);
  LoadedRows q_, k_;
  Matrix scores_, probabilities_;
  /// Q K^T of the first tiles, one after another, which `softmaxes` keeps so that `load` need not
  /// compute it again. `load` has used the first `dots_read_` elements.
  std::vector<double> kept_dots_;
  std::int64_t dots_read_ = 0;
};

}  // namespace twinrank::validate::references
