// The attention forward pass on tensor cores, with an online softmax. A block owns 128 queries and
// loops over the keys in tiles of 128. Copies overlap the GEMMs: V loads during Q K^T, and the next
// K loads during the softmax and P V. attention.cuh describes the tiling.
//
// A *slice* is up to 128 dimensions of a head, and a block computes one slice of the output. A
// *fragment* is a 16 x 16 matrix in a warp's registers, with 8 values in each lane.

#include "kernels/tensor_cores/attention.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kKeyFragments = kTileTokens / kFragmentSide;

using BlockScores = std::array<AccumulatorFragment, kKeyFragments>;

using KeyTileMask = WarpMask<kTileTokens>;

/// Shared memory holds the block's slice of V, and then Q and K for each slot.
using ForwardTile = TokenTile<kTileTokens>;
constexpr std::size_t forward_shared_bytes(Index slots) {
  return shared_bytes_for<ForwardTile>(1 + (2 * slots));
}
static_assert(forward_shared_bytes(1) <= kGuaranteedSharedBytes);

TWINRANK_DEVICE ForwardTile& v_tile() { return shared_tiles<ForwardTile>(0); }
TWINRANK_DEVICE ForwardTile& q_tile(unsigned slot) {
  return shared_tiles<ForwardTile>(1 + (2 * slot));
}
TWINRANK_DEVICE ForwardTile& k_tile(unsigned slot) {
  return shared_tiles<ForwardTile>(2 + (2 * slot));
}

/// Combines the values of the 4 adjacent lanes that share a row, as (x0, x1) with (x2, x3). The CPU
/// simulator adds a row's four partial sums in this same order, and so gets the same bits.
template <typename Combine>
TWINRANK_DEVICE float reduce_over_row(float x, const Combine& combine) {
  static_assert(internal::kRowSumChains == 4);
  x = combine(x, __shfl_xor_sync(kAllLanes, x, 1));
  return combine(x, __shfl_xor_sync(kAllLanes, x, 2));
}

/// Calls `body(value)` for the values in one of a lane's two rows.
template <std::size_t kFragments, typename Body>
TWINRANK_DEVICE void for_each_in_row(std::array<AccumulatorFragment, kFragments>& fragments,
                                     int half, const Body& body) {
  unrolled_for<kFragments * 8>([&](int n) {
    if (row_half_of(n) == half) body(fragments[n / 8][n % 8]);
  });
}

/// Turns Q K^T into scores, which are -inf for masked pairs.
TWINRANK_DEVICE void to_scores(BlockScores& scores, const ScoreFunction& function,
                               const KeyTileMask& mask) {
  visit_score_function(function, [&](const auto& score_of) {
    unrolled_for<kKeyFragments * 8>(
        [&](int n) { scores[n / 8][n % 8] = score_of(scores[n / 8][n % 8]).value; });
  });
  mask.for_each_masked([&](int fragment, int i) { scores[fragment][i] = -portable::infinity(); });
}

/// The online softmax's running max and sum for one query.
struct RowStatistics {
  /// Replaces the row's scores with exp(score - max), updates the statistics, and returns the
  /// factor that rescales the output accumulated so far.
  TWINRANK_DEVICE float advance(BlockScores& scores, int half) {
    float largest = -portable::infinity();
    for_each_in_row(scores, half, [&](float score) { largest = portable::max(largest, score); });
    // Adding 0 turns a maximum of -0 into +0.
    const float new_max = portable::max(max, reduce_over_row(largest, portable::max)) + 0.0F;
    // If every score is -inf, subtracting the maximum would give NaN.
    const float shift = new_max == -portable::infinity() ? 0 : new_max;
    float chain = 0;
    for_each_in_row(scores, half, [&](float& score) {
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
  TWINRANK_DEVICE ForwardBlock(const Tiling& tiling, const AttentionBlock& block, bool is_resident)
      : block_(block),
        work_(work_of_query_block(tiling)),
        kv_head_(work_.head / query_heads_per_kv_head(block)),
        is_resident_(is_resident) {}

  TWINRANK_DEVICE void run(const SoftmaxState& before, const SoftmaxState& after) {
    block_mask().find_ranges<Rows::queries>(block_.mask, work_.first_token);
    const TokenRange& keys = block_mask().of_block;
    Index key = tile_start_of<kTileTokens>(keys.first);
    if (key < keys.end) prefetch_qk(key, /*is_first=*/true);
    SliceAccumulators output =
        load_accumulators(before.weighted_values, query_side(block_.value_dim), work_);
    std::array<RowStatistics, 2> rows{load_statistics(before, 0), load_statistics(before, 1)};
#pragma unroll 1
    for (; key < keys.end; key += kTileTokens) {
      BlockScores scores = compute_scores(key, KeyTileMask(key).needs_any());
      // After this barrier, V has landed and every warp has finished with K, so the next K can
      // load.
      wait_for_copies();
      if (key + kTileTokens < keys.end) prefetch_qk(key + kTileTokens, /*is_first=*/false);
      const KeyTileMask mask(key);
      if (mask.needs_any()) advance(scores, mask, rows, output);
    }
    // A query that takes no part keeps the output and the statistics that it had before.
    store_accumulators(after.weighted_values, before.weighted_values, output,
                       query_side(block_.value_dim), work_);
    unrolled_for<2>([&](int half) {
      store_statistics(
          after, half,
          block_.mask.queries.has(token(half)) ? rows[half] : load_statistics(before, half));
    });
  }

 private:
  TWINRANK_DEVICE ActiveHead query_side(Index width) const {
    return ActiveHead::of_queries(block_, width, work_.sequence, work_.head);
  }
  TWINRANK_DEVICE ActiveHead key_side(Index width) const {
    return ActiveHead::of_keys(block_, width, work_.sequence, kv_head_);
  }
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

  TWINRANK_DEVICE void start_qk_copies(Index key, Index dim, bool with_q) const {
    const unsigned slot = slice_slot(dim, is_resident_);
    if (with_q) {
      q_tile(slot).start_copy(query_side(head_dim()).global_tile(block_.q, work_.first_token, dim));
    }
    k_tile(slot).start_copy(key_side(head_dim()).global_tile(block_.k, key, dim));
    commit_copies();
  }

  /// Starts loading as many slices as shared memory holds, for the tile of keys that starts at
  /// `key`. A resident Q is loaded only with the first tile.
  TWINRANK_DEVICE void prefetch_qk(Index key, bool is_first) const {
    const Index end_dim = is_resident_ ? head_dim() : kSliceWidth;
#pragma unroll 1
    for (Index dim = 0; dim < end_dim; dim += kSliceWidth) {
      start_qk_copies(key, dim, /*with_q=*/is_first || !is_resident_);
    }
  }

  /// Q K^T for the tile of keys that starts at `key`, over all slices of the head. A warp whose
  /// rows are all masked (`is_needed` is false) skips the mmas, but still copies tiles and joins
  /// the barriers.
  TWINRANK_DEVICE BlockScores compute_scores(Index key, bool is_needed) const {
    BlockScores scores{};
    // After this barrier K has landed, and every warp has finished with the previous V.
    wait_for_copies();
    v_tile().start_copy(key_side(block_.value_dim).global_tile(block_.v, key, work_.first_dim));
    commit_copies();
#pragma unroll 1
    for (Index dim = 0; dim < head_dim(); dim += kSliceWidth) {
      if (dim > 0 && !is_resident_) {
        __syncthreads();
        start_qk_copies(key, dim, /*with_q=*/true);
        wait_for_copies();
      }
      const unsigned slot = slice_slot(dim, is_resident_);
      if (is_needed) add_scores<Format>(scores, q_tile(slot), k_tile(slot), head_dim() - dim);
    }
    return scores;
  }

  /// One step of the online softmax: turns Q K^T into P, rescales the output, and adds P V.
  TWINRANK_DEVICE void advance(BlockScores& scores, const KeyTileMask& mask,
                               std::array<RowStatistics, 2>& rows,
                               SliceAccumulators& output) const {
    to_scores(scores, block_.scores, mask);
    unrolled_for<2>([&](int half) {
      const float rescale = rows[half].advance(scores, half);
      for_each_in_row(output, half, [&](float& sum) { sum *= rescale; });
    });
    unrolled_for<kKeyFragments>([&](int fragment) {
      if (!mask.needs(fragment)) return;
      add_weighted<Format>(output, scores[fragment], v_tile(), fragment,
                           block_.value_dim - work_.first_dim);
    });
  }

  const AttentionBlock& block_;
  BlockWork work_;
  Index kv_head_;
  bool is_resident_;
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    forward_kernel_on_tensor_cores(Tiling tiling, bool is_resident, AttentionBlock block,
                                   SoftmaxState before, SoftmaxState after) {
  ForwardBlock<Format>(tiling, block, is_resident).run(before, after);
}

}  // namespace

void attend_on_tensor_cores(LaunchContext& context, const AttentionBlock& block,
                            SoftmaxState before, SoftmaxState after) {
  const Tiling tiling = tensor_core_tiling(output_sizes(block));
  const Index slices = divide_up(block.sizes.head_dim, kSliceWidth);
  const bool is_resident = fits_in_shared_memory(context, forward_shared_bytes(slices));
  visit_mma_format(block.q.dtype, [&]<typename Format>(Format) {
    launch(context, forward_kernel_on_tensor_cores<Format>, grid_of_tiles(context, tiling.blocks()),
           kBlockThreads, forward_shared_bytes(is_resident ? slices : 1), tiling, is_resident,
           block, before, after);
  });
}

}  // namespace twinrank::cuda::kernels
