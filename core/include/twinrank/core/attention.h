#pragma once

// Fused attention in the style of FlashAttention, one block of keys at a time. Call `attend` for
// each block, and then `finish_attention`.
//
// Queries are [batch, queries, heads, head_dim], and keys are [batch, keys, kv_heads, head_dim],
// where kv_heads divides heads (grouped-query attention). Values are like the keys, and outputs are
// like the queries, but both end in a value_dim that may differ from head_dim.
// Softmax statistics (max, sum, softmax_lse and delta) are float32 [batch, heads, queries].

#include <cstdint>
#include <limits>

#include "twinrank/core/tensor.h"

namespace twinrank {

/// Query i attends to key j if i >= first_query, j < key_limit and, when causal, j <= i. Both
/// indices count from the start of the tensors that the call is given.
///
/// In the `portable` arithmetic (plain IEEE float32, see arithmetic.h), a masked key or value has
/// no effect, even if it is infinite or NaN. On tensor cores, such a value can reach the other
/// tokens of its aligned group of 16.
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

/// The float32 accumulators of the online softmax, over the keys seen so far. A default-constructed
/// state has seen no keys.
struct AttentionState {
  /// The sum of exp(score - max) x value, which is the output before division by `sum`.
  Tensor weighted_values;
  /// The largest scaled score of each query.
  Tensor max;
  /// The sum of exp(score - max) for each query.
  Tensor sum;
};

/// Accumulates one more block of keys and values into `state`. Pass the state with std::move to
/// update it in place.
AttentionState attend(const Tensor& q, const Tensor& k, const Tensor& v,
                      const AttentionOptions& options, AttentionState state = {},
                      Site site = Site::current());

struct AttentionResult {
  Tensor out;
  /// The natural log-sum-exp of the scaled scores.
  Tensor softmax_lse;
};

/// Divides by the softmax's sum, and rounds the output to `dtype`. A query whose keys were all
/// masked gets zeros, and a log-sum-exp of minus infinity.
AttentionResult finish_attention(const AttentionState& state, DType dtype,
                                 Site site = Site::current());

/// The dot product of `dout` and `out` for each query and head, which `attend_backward` needs.
Tensor attention_delta(const Tensor& dout, const Tensor& out, Site site = Site::current());

/// The per-query inputs of the backward pass, which are the same for every block of keys.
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

/// The float32 gradients from one block of keys. If `dq` is given, the block's contribution is
/// accumulated into it; pass it with std::move to update it in place.
AttentionGradients attend_backward(const AttentionQueries& queries, const Tensor& k,
                                   const Tensor& v, const AttentionOptions& options, Tensor dq = {},
                                   Site site = Site::current());

}  // namespace twinrank
