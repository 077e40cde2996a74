// Attention's forward pass, in the style of FlashAttention. A task keeps up to 512 queries of one
// head in cache, and streams the keys and values past them in blocks of 128. Scores exist only for
// one tile of 64 queries and one block of keys at a time.

#include <algorithm>
#include <array>

#include "cpu/kernels/attention_layout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/scratch.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;

/// A tile's size divides the block size, so under a causal mask all of a tile's queries see the
/// same blocks of keys.
constexpr std::int64_t kTileQueries = 64;
/// A block of keys is converted to float32 once per task, so several tiles share that cost.
constexpr std::int64_t kTilesPerTask = 8;
constexpr std::int64_t kTaskQueries = kTileQueries * kTilesPerTask;

/// One tile of queries in float32, with the state of their online softmax.
struct QueryTile {
  Span queries;
  /// [head_dim, queries]
  FloatTile q_transposed;
  /// [queries, head_dim]: the output so far, before its division by `sum`.
  FloatTile weighted_values;
  std::span<float> max;
  std::span<float> sum;
};

class ForwardTask {
 public:
  ForwardTask(const Cpu& cpu, const op::Attend& op, const AttentionLayout& layout,
              std::int64_t sequence, std::int64_t head)
      : cpu_(cpu), op_(op), layout_(layout), sequence_(sequence), head_(head) {}

  void run(Span queries) {
    const Span keys = layout_.visible_keys(layout_.keys, queries);
    if (queries.empty() || keys.empty()) return;
    const std::int64_t block_keys = std::min(kBlock, keys.size());
    k_ = scratch_.tile({block_keys, layout_.head_dim});
    v_ = scratch_.tile({block_keys, layout_.head_dim});
    scores_ = scratch_.tile({block_keys, std::min(kTileQueries, queries.size())});
    rescale_ = scratch_.row(kTileQueries);

    boost::container::small_vector<QueryTile, kTilesPerTask> tiles;
    for (std::int64_t tile = queries.first / kTileQueries; tile * kTileQueries < queries.end;
         ++tile) {
      tiles.push_back(load_tile(queries.part(tile, kTileQueries)));
    }
    for (std::int64_t block = 0; block * kBlock < keys.end; ++block) {
      const Span some_keys = keys.part(block, kBlock);
      load_keys(some_keys);
      for (const QueryTile& tile : tiles) {
        advance(tile, layout_.visible_keys(some_keys, tile.queries));
      }
    }
    for (const QueryTile& tile : tiles) store_tile(tile);
  }

 private:
  /// A view of this task's head of `x`, as [tokens, head_dim], from the first of `queries`.
  StoredTile rows_in(const Operand& x, Span queries) const {
    return head_of(x, sequence_, head_).from(queries.first);
  }

  /// The index of the first of `queries` in the running max and sum, which are [batch, heads,
  /// queries].
  std::int64_t statistic_at(Span queries) const {
    return statistic_start(op_.after.max, sequence_, head_) + queries.first;
  }

  QueryTile load_tile(Span queries) {
    const Extent extent{queries.size(), layout_.head_dim};
    const QueryTile tile{.queries = queries,
                         .q_transposed = scratch_.tile({extent.columns, extent.rows}),
                         .weighted_values = scratch_.tile(extent),
                         .max = scratch_.row(extent.rows),
                         .sum = scratch_.row(extent.rows)};
    cpu_.simd.widen_transposed(rows_in(op_.block.q, queries), tile.q_transposed, extent);
    cpu_.simd.widen(rows_in(op_.after.weighted_values, queries), tile.weighted_values, extent);
    load(cpu_, op_.after.max, statistic_at(queries), tile.max);
    load(cpu_, op_.after.sum, statistic_at(queries), tile.sum);
    return tile;
  }

  void store_tile(const QueryTile& tile) const {
    cpu_.simd.narrow(tile.weighted_values, rows_in(op_.after.weighted_values, tile.queries),
                     {tile.queries.size(), layout_.head_dim});
    store(cpu_, tile.max, op_.after.max, statistic_at(tile.queries));
    store(cpu_, tile.sum, op_.after.sum, statistic_at(tile.queries));
  }

  void load_keys(Span keys) const {
    const std::int64_t kv_head = head_ / layout_.heads_per_kv_head();
    const Extent extent{keys.size(), layout_.head_dim};
    cpu_.simd.widen(head_of(op_.block.k, sequence_, kv_head).from(keys.first), k_, extent);
    cpu_.simd.widen(head_of(op_.block.v, sequence_, kv_head).from(keys.first), v_, extent);
  }

  /// One online-softmax step: S = K Q^T, P = exp(S - max), and output = output * rescale + P^T V.
  void advance(const QueryTile& tile, Span keys) const {
    if (keys.empty()) return;
    const bool masked = layout_.crosses_diagonal(keys, tile.queries);
    // A diagonal of kBlock lies beyond the block's last key, and so masks nothing.
    const std::int64_t diagonal = masked ? tile.queries.first - keys.first : kBlock;
    const Extent pairs{keys.size(), tile.queries.size()};
    cpu_.run_gemm(
        {.a = k_, .b = tile.q_transposed, .c = scores_, .extent = pairs, .k = layout_.head_dim},
        layout_.tensor_cores);
    cpu_.simd.softmax_step({.scores = scores_,
                            .extent = pairs,
                            .scale = op_.block.options.scale,
                            .diagonal = diagonal,
                            .max = tile.max.data(),
                            .sum = tile.sum.data(),
                            .rescale = rescale_.data(),
                            .interleaves_sum = layout_.tensor_cores.has_value()});
    cpu_.run_gemm({.a = scores_,
                   .transpose_a = true,
                   .b = v_,
                   .c = tile.weighted_values,
                   .extent = {tile.queries.size(), layout_.head_dim},
                   .k = keys.size(),
                   .start = BlockGemm::Start::scaled_c,
                   .row_scales = rescale_.data(),
                   .mask = masked ? BlockGemm::Mask::up_to_diagonal : BlockGemm::Mask::none,
                   .diagonal = diagonal,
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

/// For each token and head of `x` [batch, tokens, heads, head_dim], calls
/// `body(first, statistic, buffers)`. `first` is the index of the head's first element in `x`,
/// `statistic` its index in a [batch, heads, tokens] tensor, and `buffers` two scratch rows.
template <typename Body>
void for_each_head_row(const Operand& x, const Body& body) {
  const std::int64_t tokens = x.dim(1);
  const std::int64_t heads = x.dim(2);
  const std::int64_t head_dim = x.dim(3);
  const std::int64_t token_cost = heads * head_dim * 8;
  parallel_ranges(x.dim(0) * tokens, token_cost, [&](std::int64_t first, std::int64_t end) {
    Scratch scratch;
    const std::array buffers{scratch.row(head_dim), scratch.row(head_dim)};
    for (std::int64_t token = first; token < end; ++token) {
      const std::int64_t statistic = (token / tokens * heads * tokens) + (token % tokens);
      for (std::int64_t head = 0; head < heads; ++head) {
        body(((token * heads) + head) * head_dim, statistic + (head * tokens), buffers);
      }
    }
  });
}

}  // namespace

void execute(const Cpu& cpu, const op::Attend& op) {
  start_accumulator(cpu, op.after.weighted_values, op.before.weighted_values, /*initial=*/0);
  start_accumulator(cpu, op.after.max, op.before.max, -portable::infinity());
  start_accumulator(cpu, op.after.sum, op.before.sum, /*initial=*/0);

  const AttentionLayout layout(cpu, op.block);
  const std::int64_t tasks_per_head = divide_up(layout.queries.end, kTaskQueries);
  // A rough count of a task's work. It decides only how the work is split over threads.
  const std::int64_t task_cost =
      std::min(kTaskQueries, layout.queries.size()) * layout.keys.size() * layout.head_dim / 4;
  parallel_each(layout.batch * layout.heads * tasks_per_head, task_cost, [&](std::int64_t task) {
    const std::int64_t head = task / tasks_per_head;
    ForwardTask(cpu, op, layout, head / layout.heads, head % layout.heads)
        .run(layout.queries.part(task % tasks_per_head, kTaskQueries));
  });
}

void execute(const Cpu& cpu, const op::FinishAttention& op) {
  allocate(cpu, op.out);
  allocate(cpu, op.softmax_lse);
  for_each_head_row(op.out, [&](std::int64_t first, std::int64_t statistic, const auto& buffers) {
    const float max = op.state.max.data_as<float>()[statistic];
    const float sum = op.state.sum.data_as<float>()[statistic];
    op.softmax_lse.data_as<float>()[statistic] = portable::canonical(max + portable::log(sum));
    load(cpu, op.state.weighted_values, first, buffers[0]);
    // A query that saw no key has a sum of 0, and keeps its output of zeros.
    cpu.simd.divide(buffers[0], sum == 0 ? 1 : sum);
    store(cpu, buffers[0], op.out, first);
  });
}

// Delta is the dot product of dout and the output, for each token and head. The backward pass
// subtracts it in the softmax's gradient.
void execute(const Cpu& cpu, const op::AttentionDelta& op) {
  allocate(cpu, op.delta);
  for_each_head_row(op.out, [&](std::int64_t first, std::int64_t statistic, const auto& buffers) {
    const std::span<const float> dout(load_or_view(cpu, op.dout, first, buffers[0]),
                                      buffers[0].size());
    op.delta.data_as<float>()[statistic] =
        portable::canonical(cpu.simd.dot(dout, load_or_view(cpu, op.out, first, buffers[1])));
  });
}

}  // namespace twinrank::simulate
