#pragma once

// Index arithmetic that attention's forward and backward kernels share.

#include <algorithm>

#include "cpu/kernels/operands.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/operation.h"

namespace twinrank::simulate {

/// Attention sums over keys, and over queries, in blocks of this many tokens.
constexpr std::int64_t kBlock = portable::kAttentionBlock;

/// Tokens [first, end).
struct Span {
  std::int64_t first = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - first; }
  bool empty() const { return end <= first; }
  /// The intersection with tile `index`, when the sequence is cut into tiles of `length` tokens.
  Span part(std::int64_t index, std::int64_t length) const {
    return {std::max(first, index * length), std::min(end, (index + 1) * length)};
  }
};

/// The sizes and the mask of one attention operation.
struct AttentionLayout {
  AttentionLayout(const Cpu& cpu, const op::AttentionBlock& block)
      : batch(block.q.dim(0)),
        heads(block.q.dim(2)),
        kv_heads(block.k.dim(2)),
        head_dim(block.q.dim(3)),
        causal(block.options.mask.causal),
        queries{block.options.mask.first_query, block.q.dim(1)},
        keys{0, block.options.mask.key_limit},
        tensor_cores(cpu.tensor_cores_for(block.q.dtype(), block.k.dtype())) {}

  std::int64_t heads_per_kv_head() const { return heads / kv_heads; }
  /// The keys of `some_keys` that are visible to at least one query of `some_queries`.
  Span visible_keys(Span some_keys, Span some_queries) const {
    return {some_keys.first, causal ? std::min(some_keys.end, some_queries.end) : some_keys.end};
  }
  /// Whether the causal mask hides at least one pair of these keys and queries.
  bool crosses_diagonal(Span some_keys, Span some_queries) const {
    return causal && some_keys.end - 1 > some_queries.first;
  }

  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t head_dim;
  bool causal;
  /// The queries and keys that `first_query` and `key_limit` leave unmasked.
  Span queries;
  Span keys;
  /// Empty if the GEMMs run in plain float32 (the `portable` arithmetic).
  std::optional<TensorCores> tensor_cores;
};

/// One head of [batch, tokens, heads, head_dim], as [tokens, head_dim].
inline StoredTile head_of(const Operand& x, std::int64_t sequence, std::int64_t head) {
  return rows_of(x, x.dim(2) * x.dim(3)).from(sequence * x.dim(1), head * x.dim(3));
}

/// The index of one head's first element in a softmax statistic [batch, heads, queries].
inline std::int64_t statistic_start(const Operand& x, std::int64_t sequence, std::int64_t head) {
  return ((sequence * x.dim(1)) + head) * x.dim(2);
}

}  // namespace twinrank::simulate
