#pragma once

// Single rows of attention's `out`, as the code under test gave them. A row belongs to one query of
// one head, so another mask or score function can be tried on a few rows at far less cost than a
// run.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "catalogue/hints/alternatives.h"
#include "catalogue/references/attention_head.h"
#include "catalogue/references/sharded_sequence.h"

namespace twinrank::validate::hints {

struct KeysAndValues {
  references::Matrix k, v;
};

struct QueryRow {
  /// The query's dot product with a key.
  double dot(std::int64_t key) const;
  /// The logarithm of a squared error of this row, relative to the row's squared norm. Errors below
  /// one rounding count alike. Sums of these *losses* are what the fits minimise: the logarithm
  /// rewards rows that fit exactly, and gives little weight to rows that are wrong for other
  /// reasons.
  double loss_of(double squared_error) const;

  std::int64_t position = 0;
  const KeysAndValues* head = nullptr;
  std::vector<double> query;
  /// The declared sink, or minus infinity.
  double sink = 0;
  /// The row that the code under test gave, and its squared norm.
  std::vector<double> out;
  double squared_norm = 0;
  /// The row's softmax_lse, if the code gave one.
  std::optional<double> lse;
  /// The relative variance of one rounding to the tokens' type.
  double roundoff = 0;
};

struct ScoreSettings {
  double score(double dot) const;

  double scale = 1;
  double softcap = 0;
};

/// One row's online softmax, which takes a key at a time.
class RowSoftmax {
 public:
  explicit RowSoftmax(const QueryRow& row) : row_(&row), sums_(row.out.size()) {}

  void add(std::int64_t key, double score);
  void add_keys(references::SeenKeys keys, const ScoreSettings& scores);

  /// How badly the keys so far explain the row. A sink only scales a row, so a wide row with no
  /// declared sink is compared by its direction. An undeclared sink then hides no other feature.
  double loss() const;
  /// The loss if the result without a sink is multiplied by `factor`.
  double loss_with_factor(double factor) const;
  /// The loss of the row's softmax_lse, or 0 without one. It counts as one more element of the row,
  /// but is float32, and so pins a fitted value down further than a 16-bit `out` can.
  double loss_of_lse(double sink) const;
  /// The factor that fits best, and the factor that a sink gives.
  double best_factor() const;
  double factor_of_sink(double sink) const;
  /// The log-sum-exp of the keys' scores.
  double lse() const;

 private:
  const QueryRow* row_;
  /// The sums of the weights and of the weighted values, for weights exp(score - `largest_`).
  double largest_ = -HUGE_VAL;
  double total_ = 0;
  std::vector<double> sums_;
};

/// The rows of one data-parallel replica.
class AttentionRows {
 public:
  /// Whether the evidence has the code's `out`, either stored or as an input of the backward pass.
  static bool are_in(const Evidence& evidence);

  AttentionRows(const Evidence& evidence, int replica);

  const references::ReferenceMask& mask() const { return settings_.mask; }
  ScoreSettings scores() const { return {settings_.scale, settings_.softcap}; }
  std::int64_t batch() const { return q_shape_[0]; }
  std::int64_t heads() const { return q_shape_[2]; }

  /// The row refers to keys and values that this object keeps.
  QueryRow at(references::HeadIndex head, std::int64_t position);
  /// Some rows of the heads [first_head, end_head). Half are those furthest from twinrank's, so
  /// that a feature shows even if it changes few rows, and the others are spread over the sequence.
  std::vector<QueryRow> sample(std::int64_t first_head, std::int64_t end_head);

  /// The least difference between two sums of losses that chance does not explain, if the better
  /// one had `fitted_values` more values to fit.
  double least_clear_gain(std::int64_t fitted_values = 1) const;

 private:
  std::vector<double> row_of(references::RankTensors shards, const char* name,
                             references::HeadIndex head, std::int64_t position) const;
  /// The relative error of a row against twinrank's, in `out` or else in `dq`.
  double discrepancy(references::HeadIndex head, std::int64_t position) const;

  references::RankTensors inputs_, computed_, stored_;
  Shape q_shape_;
  std::int64_t value_dim_;
  references::ShardedSequence sequence_;
  references::AttentionSettings settings_;
  /// By batch index and key-value head.
  std::map<std::pair<std::int64_t, std::int64_t>, KeysAndValues> gathered_;
};

}  // namespace twinrank::validate::hints
