// Attention's forward pass, in the style of FlashAttention. A task keeps up to 512 queries of one
// head in cache, and streams the keys and values past them in blocks of 128. Scores exist only for
// one tile of 64 queries and one block of keys at a time, and a tile skips the keys that none of
// its queries sees.

#include <algorithm>

#include "cpu/kernels/attention_layout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/scratch.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;

/// A tile is as wide as the widest panel of the GEMM. Wider tiles would compute more masked pairs.
constexpr std::int64_t kTileQueries = 64;
/// A block of keys is converted to float32 once per task, so several tiles share that cost.
constexpr std::int64_t kTilesPerTask = 8;
constexpr std::int64_t kTaskQueries = kTileQueries * kTilesPerTask;

/// One tile of queries in float32, with the state of their online softmax.
struct QueryTile {
  TokenRange queries;
  /// The keys that any of the queries sums over.
  TokenRange keys;
  /// [head_dim, queries]
  FloatTile q_transposed;
  /// [queries, value_dim]: the output so far, before its division by `sum`.
  FloatTile weighted_values;
  std::span<float> max;
  std::span<float> sum;
};

class ForwardTask {
 public:
  ForwardTask(const Cpu& cpu, const op::Attend& op, const AttentionLayout& layout,
              std::int64_t sequence, std::int64_t head)
      : cpu_(cpu), op_(op), layout_(layout), sequence_(sequence), head_(head) {}

  void run(TokenRange queries) {
    const TokenRange keys = layout_.keys_summed_by(queries);
    if (queries.empty() || keys.empty()) return;
    const std::int64_t block_keys = std::min(kBlock, keys.size());
    k_ = scratch_.tile({block_keys, layout_.head_dim});
    v_ = scratch_.tile({block_keys, layout_.value_dim});
    scores_ = scratch_.tile({block_keys, std::min(kTileQueries, queries.size())});
    rescale_ = scratch_.row(kTileQueries);

    boost::container::small_vector<QueryTile, kTilesPerTask> tiles;
    for_each_tile(queries, kTileQueries,
                  [&](TokenRange tile) { tiles.push_back(load_tile(tile)); });
    for_each_tile(keys, kBlock, [&](TokenRange block) {
      load_keys(block);
      for (const QueryTile& tile : tiles) advance(tile, block);
    });
    for (const QueryTile& tile : tiles) store_tile(tile);
  }

 private:
  /// A view of this task's head of `x`, as [tokens, head_dim], from the first of `queries`.
  StoredTile rows_in(const Operand& x, TokenRange queries) const {
    return head_of(x, sequence_, head_).from(queries.first);
  }

  /// The index of the first of `queries` in the running max and sum, which are [batch, heads,
  /// queries].
  std::int64_t statistic_at(TokenRange queries) const {
    return statistic_start(op_.after.max, sequence_, head_) + queries.first;
  }

  QueryTile load_tile(TokenRange queries) {
    const std::int64_t rows = queries.size();
    const QueryTile tile{.queries = queries,
                         .keys = layout_.keys_summed_by(queries),
                         .q_transposed = scratch_.tile({layout_.head_dim, rows}),
                         .weighted_values = scratch_.tile({rows, layout_.value_dim}),
                         .max = scratch_.row(rows),
                         .sum = scratch_.row(rows)};
    cpu_.simd.widen_transposed(rows_in(op_.block.q, queries), tile.q_transposed,
                               {rows, layout_.head_dim});
    cpu_.simd.widen(rows_in(op_.after.weighted_values, queries), tile.weighted_values,
                    {rows, layout_.value_dim});
    load(cpu_, op_.after.max, statistic_at(queries), tile.max);
    load(cpu_, op_.after.sum, statistic_at(queries), tile.sum);
    return tile;
  }

  void store_tile(const QueryTile& tile) const {
    cpu_.simd.narrow(tile.weighted_values, rows_in(op_.after.weighted_values, tile.queries),
                     {tile.queries.size(), layout_.value_dim});
    store(cpu_, tile.max, op_.after.max, statistic_at(tile.queries));
    store(cpu_, tile.sum, op_.after.sum, statistic_at(tile.queries));
  }

  void load_keys(TokenRange keys) const {
    const std::int64_t kv_head = head_ / layout_.heads_per_kv_head();
    cpu_.simd.widen(head_of(op_.block.k, sequence_, kv_head).from(keys.first), k_,
                    {keys.size(), layout_.head_dim});
    cpu_.simd.widen(head_of(op_.block.v, sequence_, kv_head).from(keys.first), v_,
                    {keys.size(), layout_.value_dim});
  }

  /// One online-softmax step on the loaded block: S = K Q^T, P = exp(S - max), and
  /// output = output * rescale + P^T V.
  void advance(const QueryTile& tile, TokenRange block) const {
    const TokenRange keys = tile.keys.within(block);
    if (keys.empty()) return;
    const RowMask summed = layout_.summed_keys.tile(tile.queries, keys);
    const Extent pairs{keys.size(), tile.queries.size()};
    cpu_.run_gemm({.a = k_.from(keys.first - block.first),
                   .b = tile.q_transposed,
                   .c = scores_,
                   .extent = pairs,
                   .k = layout_.head_dim},
                  layout_.tensor_cores);
    cpu_.simd.softmax_step({.scores = scores_,
                            .extent = pairs,
                            .score_function = op_.block.spec.scores,
                            .visible = layout_.visible_keys.tile(tile.queries, keys),
                            .summed = summed,
                            .max = tile.max.data(),
                            .sum = tile.sum.data(),
                            .rescale = rescale_.data(),
                            .interleaves_sum = layout_.tensor_cores.has_value(),
                            .first_key = keys.first});
    cpu_.run_gemm({.a = scores_,
                   .transpose_a = true,
                   .b = v_.from(keys.first - block.first),
                   .c = tile.weighted_values,
                   .extent = {tile.queries.size(), layout_.value_dim},
                   .k = keys.size(),
                   .start = BlockGemm::Start::scaled_c,
                   .row_scales = rescale_.data(),
                   .mask = summed,
                   .k_offset_in_mma = keys.first % internal::kMmaTerms,
                   .rounds_a = true},
                  layout_.tensor_cores);
  }

  const Cpu& cpu_;
  const op::Attend& op_;
  const AttentionLayout& layout_;
  std::int64_t sequence_;
  std::int64_t head_;
  Scratch scratch_;
  FloatTile k_;
  FloatTile v_;
  /// [keys, queries]
  FloatTile scores_;
  std::span<float> rescale_;
};

}  // namespace

void execute(const Cpu& cpu, const op::Attend& op) {
  start_accumulator(cpu, op.after.weighted_values, op.before.weighted_values, /*initial=*/0);
  start_accumulator(cpu, op.after.max, op.before.max, -portable::infinity());
  start_accumulator(cpu, op.after.sum, op.before.sum, /*initial=*/0);

  const AttentionLayout layout(cpu, op.block);
  const TokenRange queries = layout.mask.queries;
  const std::int64_t first_task = queries.first / kTaskQueries;
  const std::int64_t tasks_per_head = divide_up(queries.end, kTaskQueries) - first_task;
  // A rough count of a task's work. It decides only how the work is split over threads.
  const std::int64_t task_cost =
      std::min(kTaskQueries, queries.size()) * layout.mask.keys.size() * layout.head_dim / 4;
  parallel_each(layout.batch * layout.heads * tasks_per_head, task_cost, [&](std::int64_t task) {
    const std::int64_t head = task / tasks_per_head;
    ForwardTask(cpu, op, layout, head / layout.heads, head % layout.heads)
        .run(part_of(queries, first_task + (task % tasks_per_head), kTaskQueries));
  });
}

}  // namespace twinrank::simulate
