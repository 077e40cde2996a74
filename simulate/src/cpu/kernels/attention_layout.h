#pragma once

#include <algorithm>

#include "cpu/kernels/operands.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/operation.h"

namespace twinrank::simulate {

constexpr std::int64_t kBlock = portable::kAttentionBlock;

/// Tokens [first, end).
struct Span {
  std::int64_t first = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - first; }
  bool empty() const { return end <= first; }
  /// Its part of the `index`-th stretch of `length` tokens, counted from token 0.
  Span part(std::int64_t index, std::int64_t length) const {
    return {std::max(first, index * length), std::min(end, (index + 1) * length)};
  }
};

/// The sizes of one block of attention, and which of its tokens meet.
struct AttentionLayout {
  AttentionLayout(const Cpu& cpu, const op::AttentionBlock& block)
      : batch(block.q.dim(0)),
        heads(block.q.dim(2)),
        kv_heads(block.k.dim(2)),
        head_dim(block.q.dim(3)),
        causal(block.options.mask.causal),
        queries{block.options.mask.first_query, block.q.dim(1)},
        keys{0, block.options.mask.key_limit},
        cores(cpu.cores_for(block.q.dtype(), block.k.dtype())) {}

  std::int64_t heads_per_kv_head() const { return heads / kv_heads; }
  /// Those of `some_keys` that at least one of `some_queries` sees.
  Span seen(Span some_keys, Span some_queries) const {
    return {some_keys.first, causal ? std::min(some_keys.end, some_queries.end) : some_keys.end};
  }
  /// Whether some of the pairs are masked.
  bool crosses_diagonal(Span some_keys, Span some_queries) const {
    return causal && some_keys.end - 1 > some_queries.first;
  }

  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t head_dim;
  bool causal;
  /// Those that the mask lets take part.
  Span queries;
  Span keys;
  std::optional<TensorCores> cores;
};

/// One head of [batch, tokens, heads, head_dim], as [tokens, head_dim].
inline Stored head_of(const Operand& x, std::int64_t sequence, std::int64_t head) {
  return rows_of(x, x.dim(2) * x.dim(3)).from(sequence * x.dim(1), head * x.dim(3));
}

/// Where one head starts in a statistic [batch, heads, queries].
inline std::int64_t statistic_start(const Operand& x, std::int64_t sequence, std::int64_t head) {
  return ((sequence * x.dim(1)) + head) * x.dim(2);
}

}  // namespace twinrank::simulate
