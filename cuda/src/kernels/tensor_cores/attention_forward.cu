// The attention forward pass on tensor cores, with an online softmax. A block owns 128 queries and
// loops over the keys in tiles of 128. Copies overlap the GEMMs: V loads during Q K^T, and the next
// K loads during the softmax and P V. attention.cuh describes the tiling.
//
// A *slice* is up to 128 dimensions of a head, and a block computes the output of one slice. A
// *fragment* is a 16 x 16 matrix in a warp's registers, with 8 values in each lane.

#include "kernels/tensor_cores/attention.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kKeyFragments = kTileTokens / kFragmentSide;

using BlockScores = std::array<AccumulatorFragment, kKeyFragments>;

struct ForwardTiles {
  TokenTile<kTileTokens> q, k, v;
};

/// Combines the values of the 4 adjacent lanes that share a row, as (x0, x1) with (x2, x3). The CPU
/// simulator adds a row's four partial sums in this same order, and so gets the same bits.
template <typename Combine>
TWINRANK_DEVICE float reduce_over_row(float x, const Combine& combine) {
  static_assert(internal::kRowSumChains == 4);
  x = combine(x, __shfl_xor_sync(kAllLanes, x, 1));
  return combine(x, __shfl_xor_sync(kAllLanes, x, 2));
}

/// Calls `body(value, fragment, index in the fragment)` for the values in one of a lane's two rows.
template <std::size_t kFragments, typename Body>
TWINRANK_DEVICE void for_each_in_row(std::array<AccumulatorFragment, kFragments>& fragments,
                                     int half, const Body& body) {
  unrolled_for<kFragments * 8>([&](int n) {
    if (row_half_of(n) == half) body(fragments[n / 8][n % 8], n / 8, n % 8);
  });
}

/// The online softmax's running max and sum for one query.
struct RowStatistics {
  /// Replaces the row's Q K^T with exp(score - max), updates the statistics, and returns the factor
  /// that rescales the output accumulated so far.
  TWINRANK_DEVICE float advance(BlockScores& scores, int half, const WarpMask& mask, float scale) {
    float largest = -portable::infinity();
    for_each_in_row(scores, half, [&](float& score, int fragment, int i) {
      score = mask.is_unmasked(fragment, i) ? score * scale : -portable::infinity();
      largest = portable::max(largest, score);
    });
    // Adding 0 turns a maximum of -0 into +0.
    const float new_max = portable::max(max, reduce_over_row(largest, portable::max)) + 0.0F;
    // If every score is -inf, subtracting the maximum would give NaN.
    const float shift = new_max == -portable::infinity() ? 0 : new_max;
    float chain = 0;
    for_each_in_row(scores, half, [&](float& score, int, int) {
      score = portable::exp(score - shift);
      chain += score;
    });
    const float rescale = portable::exp(max - shift);
    max = new_max;
    sum =
        portable::fma(sum, rescale, reduce_over_row(chain, [](float a, float b) { return a + b; }));
    return rescale;
  }

  float max = -portable::infinity();
  float sum = 0;
};

/// One thread block's work. In this class, `half` selects one of a lane's two rows: see mma.cuh.
template <typename Format>
class ForwardBlock {
 public:
  TWINRANK_DEVICE ForwardBlock(const Tiling& tiling, const AttentionBlock& block)
      : block_(block),
        work_(work_of_query_block(tiling)),
        queries_{query_head(block.sizes, work_.sequence, work_.head), active_queries(block)},
        keys_{key_head(block, work_.sequence, work_.head / query_heads_per_kv_head(block)),
              active_keys(block)} {}

  TWINRANK_DEVICE void run(const SoftmaxState& before, const SoftmaxState& after) {
    SliceAccumulators output = load_accumulators(before.weighted_values, queries_, work_);
    std::array<RowStatistics, 2> rows{load_statistics(before, 0), load_statistics(before, 1)};
    const Index end_key = visible_keys_before(block_, work_.first_token + kTileTokens);
    if (end_key > 0) start_qk_copies(0, 0);
#pragma unroll 1
    for (Index key = 0; key < end_key; key += kTileTokens) {
      const WarpMask mask = WarpMask::of_queries(block_, work_, key);
      BlockScores scores = compute_scores(key, mask.touches(0));
      // After this barrier, V has landed and every warp has finished with K, so the next K can
      // load.
      wait_for_copies();
      if (key + kTileTokens < end_key) start_qk_copies(key + kTileTokens, 0);
      if (mask.touches(0)) advance(scores, mask, rows, output);
    }
    // A query that sees no key keeps the output and the statistics that it had before.
    store_accumulators(after.weighted_values, before.weighted_values, output, queries_, work_);
    unrolled_for<2>([&](int half) {
      store_statistics(
          after, half,
          queries_.active.has(token(half)) ? rows[half] : load_statistics(before, half));
    });
  }

 private:
  static TWINRANK_DEVICE ForwardTiles& tiles() { return dynamic_shared_memory<ForwardTiles>(); }
  TWINRANK_DEVICE Index head_dim() const { return block_.sizes.head_dim; }
  TWINRANK_DEVICE Index token(int half) const {
    return first_token_of_warp(work_) + row_of_half(half);
  }
  TWINRANK_DEVICE Index statistic(int half) const {
    return statistic_index(block_.sizes, work_.sequence, work_.head, token(half));
  }

  TWINRANK_DEVICE RowStatistics load_statistics(const SoftmaxState& state, int half) const {
    if (state.max == nullptr || token(half) >= block_.sizes.queries) return {};
    return {state.max[statistic(half)], state.sum[statistic(half)]};
  }

  TWINRANK_DEVICE void store_statistics(const SoftmaxState& state, int half,
                                        RowStatistics row) const {
    // All slices of a head, and all 4 lanes of a row, hold the same statistics, so only one lane
    // stores them.
    if (work_.first_dim != 0 || fragment_column(0) != 0 || token(half) >= block_.sizes.queries)
      return;
    store(state.max, statistic(half), row.max);
    store(state.sum, statistic(half), row.sum);
  }

  /// Q stays in shared memory for the whole loop, unless the head has several slices.
  TWINRANK_DEVICE void start_qk_copies(Index key, Index dim) const {
    if (key == 0 || head_dim() > kSliceWidth) {
      tiles().q.start_copy(queries_.global_tile(block_.q, work_.first_token, dim));
    }
    tiles().k.start_copy(keys_.global_tile(block_.k, key, dim));
    commit_copies();
  }

  /// Q K^T for the tile of keys that starts at `key`, over all slices of the head. A warp whose
  /// rows are all masked (`is_needed` is false) skips the mmas, but still copies tiles and joins
  /// the barriers.
  TWINRANK_DEVICE BlockScores compute_scores(Index key, bool is_needed) const {
    BlockScores scores{};
    // After this barrier K has landed, and every warp has finished with the previous V.
    wait_for_copies();
    tiles().v.start_copy(keys_.global_tile(block_.v, key, work_.first_dim));
    commit_copies();
#pragma unroll 1
    for (Index dim = 0; dim < head_dim(); dim += kSliceWidth) {
      if (dim > 0) {
        __syncthreads();
        start_qk_copies(key, dim);
        wait_for_copies();
      }
      if (is_needed) add_scores<Format>(scores, tiles().q, tiles().k, head_dim() - dim);
    }
    return scores;
  }

  /// One step of the online softmax: turns the scores into P, rescales the output, and adds P V.
  TWINRANK_DEVICE void advance(BlockScores& scores, const WarpMask& mask,
                               std::array<RowStatistics, 2>& rows,
                               SliceAccumulators& output) const {
    unrolled_for<2>([&](int half) {
      const float rescale = rows[half].advance(scores, half, mask, block_.scale);
      for_each_in_row(output, half, [&](float& sum, int, int) { sum *= rescale; });
    });
    unrolled_for<kKeyFragments>([&](int fragment) {
      if (!mask.touches(fragment)) return;
      add_weighted<Format>(output, scores[fragment], tiles().v, fragment,
                           head_dim() - work_.first_dim);
    });
  }

  const AttentionBlock& block_;
  BlockWork work_;
  ActiveHead queries_;
  ActiveHead keys_;
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    forward_kernel_on_tensor_cores(Tiling tiling, AttentionBlock block, SoftmaxState before,
                                   SoftmaxState after) {
  ForwardBlock<Format>(tiling, block).run(before, after);
}

}  // namespace

void attend_on_tensor_cores(LaunchContext& context, const AttentionBlock& block,
                            SoftmaxState before, SoftmaxState after) {
  const Tiling tiling = tensor_core_tiling(block.sizes, block.sizes.queries, block.sizes.heads);
  visit_mma_format(block.q.dtype, [&]<typename Format>(Format) {
    launch(context, forward_kernel_on_tensor_cores<Format>, grid_of_tiles(context, tiling.blocks()),
           kBlockThreads, sizeof(ForwardTiles), tiling, block, before, after);
  });
}

}  // namespace twinrank::cuda::kernels
