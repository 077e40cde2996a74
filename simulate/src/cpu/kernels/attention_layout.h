#pragma once

// Index arithmetic that attention's forward and backward kernels share.

#include <algorithm>
#include <vector>

#include "cpu/kernels/operands.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/operation.h"

namespace twinrank::simulate {

/// Attention sums over keys, and over queries, in blocks of this many tokens.
constexpr std::int64_t kBlock = portable::kAttentionBlock;

/// The part of `tokens` in tile `index`, when the sequence is cut into tiles of `length` tokens.
inline TokenRange part_of(TokenRange tokens, std::int64_t index, std::int64_t length) {
  return tokens.within({index * length, (index + 1) * length});
}

/// Calls `body` for each part of `tokens` that lies in one tile of `length` tokens.
void for_each_tile(TokenRange tokens, std::int64_t length, const auto& body) {
  if (tokens.empty()) return;
  for (std::int64_t index = tokens.first / length; index * length < tokens.end; ++index) {
    body(part_of(tokens, index, length));
  }
}

/// A range of columns for each row of the score matrix, or of its transpose. The table is computed
/// once for an operation, and serves all of its heads.
class RangeTable {
 public:
  /// A mask without rules needs no table.
  RangeTable(const internal::Mask& mask, TokenRange rows, const auto& columns_of)
      : first_row_(rows.first) {
    if (!mask.has_rules()) return;
    ranges_.reserve(rows.size());
    for (std::int64_t row = rows.first; row < rows.end; ++row) ranges_.push_back(columns_of(row));
  }

  /// The mask of one tile, which is empty if each of the rows has all of the columns.
  RowMask tile(TokenRange rows, TokenRange columns) const {
    if (ranges_.empty()) return {};
    const TokenRange* first = &ranges_[rows.first - first_row_];
    const bool is_full = first[rows.size() - 1].first <= columns.first && first->end >= columns.end;
    return is_full ? RowMask{} : RowMask{first, columns};
  }

 private:
  std::int64_t first_row_;
  std::vector<TokenRange> ranges_;
};

/// The sizes and the mask of one attention operation.
struct AttentionLayout {
  AttentionLayout(const Cpu& cpu, const op::AttentionBlock& block)
      : batch(block.q.dim(0)),
        heads(block.q.dim(2)),
        kv_heads(block.k.dim(2)),
        head_dim(block.q.dim(3)),
        value_dim(block.v.dim(3)),
        mask(block.spec.mask),
        tensor_cores(cpu.tensor_cores_for(block.q.dtype(), block.k.dtype())),
        visible_keys(mask, mask.queries, [&](std::int64_t query) { return mask.keys_of(query); }),
        summed_keys(mask, mask.queries,
                    [&](std::int64_t query) { return keys_summed_by({query, query + 1}); }) {}

  std::int64_t heads_per_kv_head() const { return heads / kv_heads; }

  /// The keys that enter the sums of any of these queries. Tensor cores work on whole squares of 16
  /// queries and 16 keys, and give the masked pairs in such a square a weight of 0.
  TokenRange keys_summed_by(TokenRange queries) const {
    return in_whole_squares(mask.keys_of(in_whole_squares(queries))).within(mask.keys);
  }
  TokenRange queries_summed_by(TokenRange keys) const {
    return in_whole_squares(mask.queries_of(in_whole_squares(keys))).within(mask.queries);
  }
  TokenRange in_whole_squares(TokenRange tokens) const {
    if (!tensor_cores) return tokens;
    return {tokens.first - (tokens.first % internal::kMmaTerms),
            internal::round_up(tokens.end, internal::kMmaTerms)};
  }

  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t head_dim;
  std::int64_t value_dim;
  internal::Mask mask;
  /// Empty if the GEMMs run in plain float32 (the `portable` arithmetic).
  std::optional<TensorCores> tensor_cores;
  /// Both have a row for each query.
  RangeTable visible_keys;
  RangeTable summed_keys;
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
