// Attention's backward pass, in the style of FlashAttention: scores are recomputed for one pair of
// 128-token blocks at a time, and never stored.
//
// The [queries, keys] score matrix is cut into square regions, and a task handles one region of one
// KV head. The task keeps the region's keys, values and their gradients in cache, and streams the
// queries past them. dq accumulates along a row of regions, and dk and dv along a column, both in a
// fixed order. Regions on one anti-diagonal share no row or column, so they run in parallel.

#include <algorithm>

#include "cpu/kernels/attention_layout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/scratch.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;
using Start = BlockGemm::Start;
using Mask = BlockGemm::Mask;

/// The side of a region, in blocks. It trades the reuse of loaded keys against cache footprint and
/// parallelism, and does not affect the bits.
constexpr std::int64_t kRegionBlocks = 8;
constexpr std::int64_t kRegion = kRegionBlocks * kBlock;

/// One block of keys and values in float32, with the accumulators of their gradients.
struct KeyBlock {
  Span keys;
  /// [head_dim, keys]
  FloatTile k_transposed;
  FloatTile v_transposed;
  /// [keys, head_dim]
  FloatTile k;
  FloatTile dk;
  FloatTile dv;
};

class BackwardTask {
 public:
  BackwardTask(const Cpu& cpu, const op::AttendBackward& op, const AttentionLayout& layout,
               std::int64_t sequence, std::int64_t kv_head)
      : cpu_(cpu), op_(op), layout_(layout), sequence_(sequence), kv_head_(kv_head) {}

  void run(Span queries, Span region_keys) {
    const Span keys = layout_.visible_keys(region_keys, queries);
    if (queries.empty() || keys.empty()) return;
    const Extent rows{std::min(kBlock, queries.size()), layout_.head_dim};
    const Extent pairs{rows.rows, std::min(kBlock, keys.size())};
    for (FloatTile* tile : {&q_, &dout_, &dq_}) *tile = scratch_.tile(rows);
    for (FloatTile* tile : {&scores_, &grad_scores_}) *tile = scratch_.tile(pairs);

    for (std::int64_t block = keys.first / kBlock; block * kBlock < keys.end; ++block) {
      key_blocks_.push_back(load_keys(keys.part(block, kBlock)));
    }
    const std::int64_t heads = layout_.heads_per_kv_head();
    for (std::int64_t block = queries.first / kBlock; block * kBlock < queries.end; ++block) {
      for (std::int64_t head = kv_head_ * heads; head < (kv_head_ + 1) * heads; ++head) {
        process_queries(queries.part(block, kBlock), head);
      }
    }
    for (const KeyBlock& block : key_blocks_) store_keys(block);
  }

 private:
  /// A view of one head of `x`, as [tokens, head_dim], from the first of `tokens`.
  StoredTile rows_in(const Operand& x, std::int64_t head, Span tokens) const {
    return head_of(x, sequence_, head).from(tokens.first);
  }

  KeyBlock load_keys(Span keys) {
    const Extent rows{keys.size(), layout_.head_dim};
    const Extent transposed{rows.columns, rows.rows};
    const KeyBlock block{.keys = keys,
                         .k_transposed = scratch_.tile(transposed),
                         .v_transposed = scratch_.tile(transposed),
                         .k = scratch_.tile(rows),
                         .dk = scratch_.tile(rows),
                         .dv = scratch_.tile(rows)};
    cpu_.simd.widen(rows_in(op_.block.k, kv_head_, keys), block.k, rows);
    cpu_.simd.widen_transposed(rows_in(op_.block.k, kv_head_, keys), block.k_transposed, rows);
    cpu_.simd.widen_transposed(rows_in(op_.block.v, kv_head_, keys), block.v_transposed, rows);
    cpu_.simd.widen(rows_in(op_.dk, kv_head_, keys), block.dk, rows);
    cpu_.simd.widen(rows_in(op_.dv, kv_head_, keys), block.dv, rows);
    return block;
  }

  void store_keys(const KeyBlock& block) const {
    const Extent rows{block.keys.size(), layout_.head_dim};
    cpu_.simd.narrow(block.dk, rows_in(op_.dk, kv_head_, block.keys), rows);
    cpu_.simd.narrow(block.dv, rows_in(op_.dv, kv_head_, block.keys), rows);
  }

  /// Accumulates the gradients of one block of one head's queries against every loaded key block.
  void process_queries(Span queries, std::int64_t head) const {
    const Extent rows{queries.size(), layout_.head_dim};
    cpu_.simd.widen(rows_in(op_.block.q, head, queries), q_, rows);
    cpu_.simd.widen(rows_in(op_.dout, head, queries), dout_, rows);
    cpu_.simd.widen(rows_in(op_.dq, head, queries), dq_, rows);
    for (const KeyBlock& block : key_blocks_) {
      const Span keys = layout_.visible_keys(block.keys, queries);
      if (keys.empty()) break;
      differentiate_softmax(queries, head, block, keys);
      add_gradients(queries, block, keys);
    }
    cpu_.simd.narrow(dq_, rows_in(op_.dq, head, queries), rows);
  }

  /// Computes the probabilities P into `scores_`, and the gradient dS of q.k into `grad_scores_`.
  /// Masked pairs get values too, but `add_gradients` never reads those.
  void differentiate_softmax(Span queries, std::int64_t head, const KeyBlock& block,
                             Span keys) const {
    const Extent pairs{queries.size(), keys.size()};
    const std::int64_t statistic = statistic_start(op_.delta, sequence_, head) + queries.first;
    cpu_.run_gemm(
        {.a = q_, .b = block.k_transposed, .c = scores_, .extent = pairs, .k = layout_.head_dim},
        layout_.tensor_cores);
    cpu_.run_gemm({.a = dout_,
                   .b = block.v_transposed,
                   .c = grad_scores_,
                   .extent = pairs,
                   .k = layout_.head_dim},
                  layout_.tensor_cores);
    cpu_.simd.softmax_gradient({.scores = scores_,
                                .grad_scores = grad_scores_,
                                .extent = pairs,
                                .scale = op_.block.options.scale,
                                .softmax_lse = op_.softmax_lse.data_as<float>() + statistic,
                                .delta = op_.delta.data_as<float>() + statistic});
  }

  /// dv += P^T dout, dk += dS^T q, and dq += dS k.
  void add_gradients(Span queries, const KeyBlock& block, Span keys) const {
    const bool masked = layout_.crosses_diagonal(keys, queries);
    const auto sum_over_queries = [&](FloatTile factors, FloatTile rows, FloatTile sums) {
      cpu_.run_gemm({.a = factors,
                     .transpose_a = true,
                     .b = rows,
                     .c = sums,
                     .extent = {keys.size(), layout_.head_dim},
                     .k = queries.size(),
                     .start = Start::c,
                     .mask = masked ? Mask::from_diagonal : Mask::none,
                     .diagonal = keys.first - queries.first,
                     .k_offset_in_mma = queries.first % internal::kMmaTerms,
                     .rounds_a = true},
                    layout_.tensor_cores);
    };
    sum_over_queries(scores_, dout_, block.dv);
    sum_over_queries(grad_scores_, q_, block.dk);
    cpu_.run_gemm({.a = grad_scores_,
                   .b = block.k,
                   .c = dq_,
                   .extent = {queries.size(), layout_.head_dim},
                   .k = keys.size(),
                   .start = Start::c,
                   .mask = masked ? Mask::up_to_diagonal : Mask::none,
                   .diagonal = queries.first - keys.first,
                   .rounds_a = true},
                  layout_.tensor_cores);
  }

  const Cpu& cpu_;
  const op::AttendBackward& op_;
  const AttentionLayout& layout_;
  std::int64_t sequence_;
  std::int64_t kv_head_;
  Scratch scratch_;
  boost::container::small_vector<KeyBlock, kRegionBlocks> key_blocks_;
  /// [queries, head_dim]
  FloatTile q_;
  FloatTile dout_;
  FloatTile dq_;
  /// [queries, keys]
  FloatTile scores_;
  FloatTile grad_scores_;
};

}  // namespace

void execute(const Cpu& cpu, const op::AttendBackward& op) {
  start_accumulator(cpu, op.dq, op.dq_before, /*initial=*/0);
  start_accumulator(cpu, op.dk, /*before=*/{}, /*initial=*/0);
  start_accumulator(cpu, op.dv, /*before=*/{}, /*initial=*/0);

  const AttentionLayout layout(cpu, op.block);
  const std::int64_t rows = divide_up(layout.queries.end, kRegion);
  const std::int64_t columns = divide_up(layout.keys.end, kRegion);
  // A rough count of a region's work. It decides only how the work is split over threads.
  const std::int64_t region_cost = std::min(kRegion, layout.queries.size()) *
                                   std::min(kRegion, layout.keys.size()) *
                                   layout.heads_per_kv_head() * layout.head_dim / 2;
  // An anti-diagonal holds the regions whose row and column add up to the same number.
  for (std::int64_t anti_diagonal = 0; anti_diagonal < rows + columns - 1; ++anti_diagonal) {
    const std::int64_t first_row = std::max<std::int64_t>(0, anti_diagonal - columns + 1);
    const std::int64_t regions = std::min(anti_diagonal + 1, rows) - first_row;
    parallel_each(layout.batch * layout.kv_heads * regions, region_cost, [&](std::int64_t task) {
      const std::int64_t row = first_row + (task % regions);
      const std::int64_t kv_head = task / regions;
      BackwardTask(cpu, op, layout, kv_head / layout.kv_heads, kv_head % layout.kv_heads)
          .run(layout.queries.part(row, kRegion), layout.keys.part(anti_diagonal - row, kRegion));
    });
  }
}

}  // namespace twinrank::simulate
