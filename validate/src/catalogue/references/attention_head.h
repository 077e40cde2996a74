#pragma once

// The float64 reference for one attention head on a whole sequence. Each matrix has one row for
// each token, and carries the variances of its rounding errors. The notation is FlashAttention's:
// S = scale Q K^T, P = softmax(S), and out = P V. A sink joins the softmax, and has no value.

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "catalogue/references/attention_mask.h"
#include "catalogue/references/matrix.h"
#include "catalogue/references/sharded_sequence.h"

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
  HeadTensor q, k, v;
  /// The sink of each query, as a single column.
  std::optional<Matrix> sinks;
};

/// Rising positions in the sequence. A result has one row for each position that was asked for.
using Positions = std::span<const std::int64_t>;

std::vector<std::int64_t> every_position(std::int64_t tokens);

struct HeadResults {
  Matrix out;
  /// The log-sum-exp of each row of S and its sink, as a single column.
  Matrix softmax_lse;
};

HeadResults attend(const Head& head, Positions queries, const AttentionSettings& settings);

/// What the backward pass needs besides the head, with one row for each token of the sequence.
struct BackwardInputs {
  explicit BackwardInputs(HeadTensor gradient)
      : dout(std::move(gradient)), softmax_lse(dout.tokens()), delta(dout.tokens()) {}

  /// Sets one query's lse and delta. Only the queries that the backward pass is given need this.
  void set(std::int64_t query, std::span<const Noisy> out, Noisy lse, const Precision& precision);

  HeadTensor dout;
  std::vector<Noisy> softmax_lse;
  /// rowsum(dout * out), as in dS = P (dP - delta) scale.
  std::vector<Noisy> delta;
};

struct HeadGradients {
  Matrix dq, dk, dv;
};

/// dQ for some queries, and dK and dV for some keys. dQ sums over all keys, and dK and dV over all
/// queries, so the work is in proportion to the number of rows.
HeadGradients attend_backward(const Head& head, const BackwardInputs& inputs, Positions queries,
                              Positions keys, const AttentionSettings& settings);

/// One query's term in the gradient of its sink.
Noisy sink_gradient_term(const Head& head, const BackwardInputs& inputs, std::int64_t query,
                         const AttentionSettings& settings);

}  // namespace twinrank::validate::references
