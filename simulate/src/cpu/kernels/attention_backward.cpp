// Attention's backward pass, in the style of FlashAttention: scores are recomputed for one pair of
// 128-token blocks at a time, and never stored.
//
// The [queries, keys] score matrix is cut into square regions, and a task handles one region of one
// KV head. The task keeps the region's keys, values and their gradients in cache, and streams the
// queries past them. dq accumulates along a row of regions, and dk and dv along a column, both in a
// fixed order. Regions that share no row or column run in parallel, and masked ones are skipped.

#include <algorithm>
#include <vector>

#include "cpu/kernels/attention_layout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/scratch.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;
using Start = BlockGemm::Start;

/// The side of a region, in blocks. It trades the reuse of loaded keys against cache footprint and
/// parallelism, and does not affect the bits.
constexpr std::int64_t kRegionBlocks = 8;
constexpr std::int64_t kRegion = kRegionBlocks * kBlock;

struct ScoreRegion {
  TokenRange queries;
  TokenRange keys;
};

/// The regions that the mask leaves, in waves. A region runs one wave after the last earlier region
/// of its row or its column. Without a mask, the waves are the anti-diagonals.
std::vector<std::vector<ScoreRegion>> waves_of_regions(const AttentionLayout& layout) {
  std::vector<std::vector<ScoreRegion>> waves;
  std::vector<std::size_t> next_wave_of_column(divide_up(layout.mask.keys.end, kRegion));
  for_each_tile(layout.mask.queries, kRegion, [&](TokenRange queries) {
    std::size_t wave = 0;
    for_each_tile(layout.keys_summed_by(queries), kRegion, [&](TokenRange keys) {
      std::size_t& next_in_column = next_wave_of_column[keys.first / kRegion];
      wave = std::max(wave, next_in_column);
      if (wave == waves.size()) waves.emplace_back();
      waves[wave].push_back({queries, keys});
      next_in_column = ++wave;
    });
  });
  return waves;
}

/// One block of keys and values in float32, with the accumulators of their gradients.
struct KeyBlock {
  /// The part that `visible` needs. It starts on a whole vector, since the GEMM reads whole vectors
  /// of the transposed tiles.
  KeyBlock part_for(TokenRange visible) const {
    visible = visible.within(keys);
    if (visible.empty()) return {};
    const std::int64_t skipped = (visible.first - keys.first) / kMaxLanes * kMaxLanes;
    return {.keys = {keys.first + skipped, visible.end},
            .k_transposed = k_transposed.from(0, skipped),
            .v_transposed = v_transposed.from(0, skipped),
            .k = k.from(skipped),
            .dk = dk.from(skipped),
            .dv = dv.from(skipped)};
  }

  TokenRange keys;
  /// [head_dim, keys] and [value_dim, keys]
  FloatTile k_transposed;
  FloatTile v_transposed;
  /// [keys, head_dim], except that dv is [keys, value_dim].
  FloatTile k;
  FloatTile dk;
  FloatTile dv;
};

class BackwardTask {
 public:
  /// `summed_queries` has a row for each key.
  BackwardTask(const Cpu& cpu, const op::AttendBackward& op, const AttentionLayout& layout,
               const RangeTable& summed_queries, std::int64_t sequence, std::int64_t kv_head)
      : cpu_(cpu),
        op_(op),
        layout_(layout),
        summed_queries_(summed_queries),
        sequence_(sequence),
        kv_head_(kv_head) {}

  void run(const ScoreRegion& region) {
    const Extent pairs{std::min(kBlock, region.queries.size()),
                       std::min(kBlock, region.keys.size())};
    for (FloatTile* tile : {&q_, &dq_}) *tile = scratch_.tile({pairs.rows, layout_.head_dim});
    dout_ = scratch_.tile({pairs.rows, layout_.value_dim});
    for (FloatTile* tile : {&scores_, &grad_scores_}) *tile = scratch_.tile(pairs);

    for_each_tile(region.keys, kBlock,
                  [&](TokenRange keys) { key_blocks_.push_back(load_keys(keys)); });
    const std::int64_t heads = layout_.heads_per_kv_head();
    for_each_tile(region.queries, kBlock, [&](TokenRange queries) {
      const TokenRange keys = layout_.keys_summed_by(queries).within(region.keys);
      if (keys.empty()) return;
      for (std::int64_t head = kv_head_ * heads; head < (kv_head_ + 1) * heads; ++head) {
        process_queries(queries, keys, head);
      }
    });
    for (const KeyBlock& block : key_blocks_) store_keys(block);
  }

 private:
  /// A view of one head of `x`, as [tokens, head_dim], from the first of `tokens`.
  StoredTile rows_in(const Operand& x, std::int64_t head, TokenRange tokens) const {
    return head_of(x, sequence_, head).from(tokens.first);
  }

  KeyBlock load_keys(TokenRange keys) {
    const Extent k_rows{keys.size(), layout_.head_dim};
    const Extent v_rows{keys.size(), layout_.value_dim};
    const KeyBlock block{.keys = keys,
                         .k_transposed = scratch_.tile({layout_.head_dim, keys.size()}),
                         .v_transposed = scratch_.tile({layout_.value_dim, keys.size()}),
                         .k = scratch_.tile(k_rows),
                         .dk = scratch_.tile(k_rows),
                         .dv = scratch_.tile(v_rows)};
    cpu_.simd.widen(rows_in(op_.block.k, kv_head_, keys), block.k, k_rows);
    cpu_.simd.widen_transposed(rows_in(op_.block.k, kv_head_, keys), block.k_transposed, k_rows);
    cpu_.simd.widen_transposed(rows_in(op_.block.v, kv_head_, keys), block.v_transposed, v_rows);
    cpu_.simd.widen(rows_in(op_.dk, kv_head_, keys), block.dk, k_rows);
    cpu_.simd.widen(rows_in(op_.dv, kv_head_, keys), block.dv, v_rows);
    return block;
  }

  void store_keys(const KeyBlock& block) const {
    const std::int64_t rows = block.keys.size();
    cpu_.simd.narrow(block.dk, rows_in(op_.dk, kv_head_, block.keys), {rows, layout_.head_dim});
    cpu_.simd.narrow(block.dv, rows_in(op_.dv, kv_head_, block.keys), {rows, layout_.value_dim});
  }

  /// Accumulates the gradients of one block of one head's queries against the loaded `keys`.
  void process_queries(TokenRange queries, TokenRange keys, std::int64_t head) const {
    const Extent rows{queries.size(), layout_.head_dim};
    cpu_.simd.widen(rows_in(op_.block.q, head, queries), q_, rows);
    cpu_.simd.widen(rows_in(op_.dout, head, queries), dout_, {rows.rows, layout_.value_dim});
    cpu_.simd.widen(rows_in(op_.dq, head, queries), dq_, rows);
    for (const KeyBlock& whole_block : key_blocks_) {
      const KeyBlock block = whole_block.part_for(keys);
      if (block.keys.empty()) continue;
      differentiate_softmax(queries, head, block);
      add_gradients(queries, block);
    }
    cpu_.simd.narrow(dq_, rows_in(op_.dq, head, queries), rows);
  }

  /// Computes the probabilities P into `scores_`, and the gradient dS of q.k into `grad_scores_`.
  void differentiate_softmax(TokenRange queries, std::int64_t head, const KeyBlock& block) const {
    const Extent pairs{queries.size(), block.keys.size()};
    const std::int64_t statistic = statistic_start(op_.delta, sequence_, head) + queries.first;
    cpu_.run_gemm(
        {.a = q_, .b = block.k_transposed, .c = scores_, .extent = pairs, .k = layout_.head_dim},
        layout_.tensor_cores);
    cpu_.run_gemm({.a = dout_,
                   .b = block.v_transposed,
                   .c = grad_scores_,
                   .extent = pairs,
                   .k = layout_.value_dim},
                  layout_.tensor_cores);
    cpu_.simd.softmax_gradient({.scores = scores_,
                                .grad_scores = grad_scores_,
                                .extent = pairs,
                                .score_function = op_.block.spec.scores,
                                .visible = layout_.visible_keys.tile(queries, block.keys),
                                .softmax_lse = op_.softmax_lse.data_as<float>() + statistic,
                                .delta = op_.delta.data_as<float>() + statistic});
  }

  /// dv += P^T dout, dk += dS^T q, and dq += dS k.
  void add_gradients(TokenRange queries, const KeyBlock& block) const {
    const TokenRange keys = block.keys;
    const auto sum_over_queries = [&](FloatTile factors, FloatTile rows, std::int64_t width,
                                      FloatTile sums) {
      cpu_.run_gemm({.a = factors,
                     .transpose_a = true,
                     .b = rows,
                     .c = sums,
                     .extent = {keys.size(), width},
                     .k = queries.size(),
                     .start = Start::c,
                     .mask = summed_queries_.tile(keys, queries),
                     .k_offset_in_mma = queries.first % internal::kMmaTerms,
                     .rounds_a = true},
                    layout_.tensor_cores);
    };
    sum_over_queries(scores_, dout_, layout_.value_dim, block.dv);
    sum_over_queries(grad_scores_, q_, layout_.head_dim, block.dk);
    cpu_.run_gemm({.a = grad_scores_,
                   .b = block.k,
                   .c = dq_,
                   .extent = {queries.size(), layout_.head_dim},
                   .k = keys.size(),
                   .start = Start::c,
                   .mask = layout_.summed_keys.tile(queries, keys),
                   .k_offset_in_mma = keys.first % internal::kMmaTerms,
                   .rounds_a = true},
                  layout_.tensor_cores);
  }

  const Cpu& cpu_;
  const op::AttendBackward& op_;
  const AttentionLayout& layout_;
  const RangeTable& summed_queries_;
  std::int64_t sequence_;
  std::int64_t kv_head_;
  Scratch scratch_;
  boost::container::small_vector<KeyBlock, kRegionBlocks> key_blocks_;
  /// [queries, head_dim], except that dout is [queries, value_dim].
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
  const internal::Mask& mask = layout.mask;
  const RangeTable summed_queries(
      mask, mask.keys, [&](std::int64_t key) { return layout.queries_summed_by({key, key + 1}); });
  // A rough count of a region's work. It decides only how the work is split over threads.
  const std::int64_t region_cost = std::min(kRegion, mask.queries.size()) *
                                   std::min(kRegion, mask.keys.size()) *
                                   layout.heads_per_kv_head() * layout.head_dim / 2;
  for (const std::vector<ScoreRegion>& wave : waves_of_regions(layout)) {
    const std::int64_t regions = std::ssize(wave);
    parallel_each(layout.batch * layout.kv_heads * regions, region_cost, [&](std::int64_t task) {
      const std::int64_t kv_head = task / regions;
      BackwardTask(cpu, op, layout, summed_queries, kv_head / layout.kv_heads,
                   kv_head % layout.kv_heads)
          .run(wave[task % regions]);
    });
  }
}

}  // namespace twinrank::simulate
