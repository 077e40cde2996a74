#pragma once

// Fused attention on one block of keys. Queries are [batch, queries, heads, head_dim]. Keys and
// values are [batch, keys, kv_heads, head_dim], where kv_heads divides heads. Statistics are
// float32 [batch, heads, queries].

#include <cstdint>
#include <limits>

#include "twinrank/core/tensor.h"

namespace twinrank {

/// Query i sees key j if i >= first_query, j < key_limit and, when causal, j <= i.
/// What is not seen takes no part in the `portable` arithmetic, even if it is infinite or NaN. On
/// tensor cores such a value reaches the tokens of its own group of 16.
struct AttentionMask {
  bool causal = false;
  std::int64_t first_query = 0;
  std::int64_t key_limit = std::numeric_limits<std::int64_t>::max();
};

struct AttentionOptions {
  /// Multiplies each dot product of a query and a key.
  float scale = 1;
  AttentionMask mask;
};

/// head_dim^-0.5
float default_softmax_scale(std::int64_t head_dim);

/// A running softmax over the keys so far, in float32. Default-constructed, it has seen none.
struct AttentionState {
  Tensor weighted_values;
  Tensor max;
  Tensor sum;
};

/// Folds one more block of keys into `state`. Move the state in to have its memory reused.
AttentionState attend(const Tensor& q, const Tensor& k, const Tensor& v,
                      const AttentionOptions& options, AttentionState state = {},
                      Site site = Site::current());

struct AttentionResult {
  Tensor out;
  /// The natural log-sum-exp of the scaled scores.
  Tensor softmax_lse;
};

/// Normalises. A query that saw no key gets zeros, and a log-sum-exp of minus infinity.
AttentionResult finish_attention(const AttentionState& state, DType dtype,
                                 Site site = Site::current());

/// Each query's dot product of `dout` and `out`: a statistic that every block's gradient needs.
Tensor attention_delta(const Tensor& dout, const Tensor& out, Site site = Site::current());

/// What the backward pass needs of the queries, whichever block of keys it is given.
struct AttentionQueries {
  Tensor q;
  Tensor dout;
  Tensor softmax_lse;
  Tensor delta;
};

struct AttentionGradients {
  Tensor dq;
  Tensor dk;
  Tensor dv;
};

/// One block's gradients, in float32. The result's `dq` continues the sum in the optional `dq`.
AttentionGradients attend_backward(const AttentionQueries& queries, const Tensor& k,
                                   const Tensor& v, const AttentionOptions& options, Tensor dq = {},
                                   Site site = Site::current());

}  // namespace twinrank
