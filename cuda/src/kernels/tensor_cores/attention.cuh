#pragma once

// The code that the tensor-core attention kernels share. A *fragment* is a 16 x 16 matrix in a
// warp's registers, of which each lane holds 8 values in two rows: see mma.cuh.
//
// A block owns 128 tokens of one head, which are the rows of its score tile, and each of its 8
// warps owns 16 of those rows. Rows are queries and columns are keys, except in the dK/dV kernel,
// which swaps them. As in FlashAttention-2, the scores stay in the warp's registers.
//
// A block's output covers a slice of at most 128 dimensions. For a wider head, the block of each
// slice recomputes the scores, over all slices in turn. The slices are *resident* if shared memory
// has room for them all. Otherwise each one is loaded again whenever its turn comes.

#include "kernels/attention_layout.cuh"
#include "kernels/attention_mask.cuh"
#include "kernels/attention_scores.cuh"
#include "kernels/tensor_cores/shared_tile.cuh"

namespace twinrank::cuda::kernels {

constexpr int kTileTokens = portable::kAttentionBlock;
constexpr int kSliceWidth = 128;
constexpr int kSliceFragments = kSliceWidth / kFragmentSide;
static_assert(kTileTokens == kBlockThreads / kWarpLanes * kFragmentSide);

template <int kTokens>
using TokenTile = SharedTile<kTokens, kSliceWidth>;
/// One warp's output: 16 tokens x 128 dimensions.
using SliceAccumulators = std::array<AccumulatorFragment, kSliceFragments>;

inline Tiling tensor_core_tiling(const AttentionSizes& result) {
  return Tiling::of(result, {kTileTokens, kSliceWidth});
}

/// Shared memory holds the block's mask, and then an array of `Tiles`, whose length the launch
/// chooses.
TWINRANK_DEVICE BlockMask<kTileTokens>& block_mask() {
  return dynamic_shared_memory<BlockMask<kTileTokens>>();
}
template <typename Tiles>
TWINRANK_DEVICE Tiles& shared_tiles(unsigned index) {
  return reinterpret_cast<Tiles*>(&block_mask() + 1)[index];
}
template <typename Tiles>
constexpr std::size_t shared_bytes_for(Index count) {
  return sizeof(BlockMask<kTileTokens>) + (count * sizeof(Tiles));
}

/// A *slot* is the room for one slice in shared memory. This one holds the slice from `dim` on.
TWINRANK_DEVICE unsigned slice_slot(Index dim, bool is_resident) {
  return is_resident ? static_cast<unsigned>(dim) / kSliceWidth : 0;
}

/// One head of a tensor, with the range of tokens that take part in the mask. The other tokens load
/// as zeros, and their results keep their previous values.
struct ActiveHead {
  static TWINRANK_DEVICE ActiveHead of_queries(const AttentionBlock& block, Index width,
                                               Index sequence, Index head) {
    return {query_head(block, width, sequence, head), block.mask.queries};
  }
  static TWINRANK_DEVICE ActiveHead of_keys(const AttentionBlock& block, Index width,
                                            Index sequence, Index kv_head) {
    return {key_head(block, width, sequence, kv_head), block.mask.keys};
  }

  TWINRANK_DEVICE GlobalTile global_tile(TypedPointer x, Index token, Index dim) const {
    return {elements_from(x, head.element(token, dim)), head.stride, active.end - token,
            head.width - dim, active.first - token};
  }

  HeadView head;
  TokenRange active;
};

TWINRANK_DEVICE Index first_token_of_warp(const BlockWork& work) {
  return work.first_token + (Index{warp_index()} * kFragmentSide);
}

/// The mask for one warp and one tile of `kColumns` columns. The warp skips each fragment that lies
/// wholly before its first row's range, or wholly after its last row's. In any other fragment,
/// masked pairs get a weight of 0.
template <int kColumns>
class WarpMask {
 public:
  TWINRANK_DEVICE explicit WarpMask(Index tile_start)
      : tile_start_(tile_start),
        of_warp_(ColumnRange::of(block_mask().of_warp[warp_index()], tile_start, kColumns)) {}

  TWINRANK_DEVICE bool needs(int fragment) const {
    return of_warp_.touches(fragment * kFragmentSide, kFragmentSide);
  }
  TWINRANK_DEVICE bool needs_any() const { return needs(of_warp_.first / kFragmentSide); }

  /// Calls `body(fragment, i)` for each of this lane's accumulators that is masked. A row that has
  /// the whole tile costs one test.
  template <typename Body>
  TWINRANK_DEVICE void for_each_masked(const Body& body) const {
    unrolled_for<2>([&](int half) {
      const int row = (warp_index() * kFragmentSide) + row_of_half(half);
      const ColumnRange unmasked = ColumnRange::of(block_mask().of_row[row], tile_start_, kColumns);
      if (unmasked.covers(0, kColumns)) return;
      unrolled_for<kColumns / kFragmentSide * 8>([&](int n) {
        const int column = (n / 8 * kFragmentSide) + fragment_column(n % 8);
        if (row_half_of(n) == half && !unmasked.has(column)) body(n / 8, n % 8);
      });
    });
  }

 private:
  Index tile_start_;
  ColumnRange of_warp_;
};

/// scores += the warp's 16 rows of `own` x `columns`^T, over the first `dims` dimensions of a
/// slice. `own` holds the block's own 128 tokens.
template <typename Format, int kColumns>
TWINRANK_DEVICE void add_scores(std::array<AccumulatorFragment, kColumns / kFragmentSide>& scores,
                                TokenTile<kTileTokens>& own, TokenTile<kColumns>& columns,
                                Index dims) {
  const auto end = static_cast<int>(min_index(dims, kSliceWidth));
#pragma unroll 1
  for (int d = 0; d < end; d += kFragmentSide) {
    const OperandFragment a = own.load_a<Major::k>(warp_index() * kFragmentSide, d);
    unrolled_for<kColumns / kFragmentSide>([&](int j) {
      mma_16x16<Format>(scores[j], a, columns.template load_b<Major::k>(j * kFragmentSide, d));
    });
  }
}

/// accumulators += weights x vectors, for one fragment of 16 columns. The weights (P or dS) are
/// first rounded to the operands' type. A slice of up to 64 dimensions skips half of the mmas.
template <typename Format, int kColumns>
TWINRANK_DEVICE void add_weighted(SliceAccumulators& accumulators,
                                  const AccumulatorFragment& weights, TokenTile<kColumns>& vectors,
                                  int fragment, Index dims) {
  const OperandFragment a = to_a_fragment<Format>(weights);
  const auto add_half_from = [&](int first) {
    unrolled_for<kSliceFragments / 2>([&](int j) {
      mma_16x16<Format>(accumulators[first + j], a,
                        vectors.template load_b<Major::mn>((first + j) * kFragmentSide,
                                                           fragment * kFragmentSide));
    });
  };
  add_half_from(0);
  if (dims > kSliceWidth / 2) add_half_from(kSliceFragments / 2);
}

/// Calls `body(accumulator, index in the tensor, whether the token is active)` for the lane's
/// in-bounds accumulators.
template <typename Body>
TWINRANK_DEVICE void for_each_accumulator(SliceAccumulators& accumulators, const ActiveHead& own,
                                          const BlockWork& work, const Body& body) {
  const auto dims = static_cast<int>(min_index(own.head.width - work.first_dim, kSliceWidth));
  unrolled_for<2>([&](int half) {
    const Index token = first_token_of_warp(work) + row_of_half(half);
    if (token >= own.head.tokens) return;
    const Index first = own.head.element(token, work.first_dim);
    unrolled_for<kSliceFragments * 8>([&](int n) {
      const int d = (n / 8 * kFragmentSide) + fragment_column(n % 8);
      if (row_half_of(n) == half && d < dims)
        body(accumulators[n / 8][n % 8], first + d, own.active.has(token));
    });
  });
}

/// Loads the starting values from `before`, or gives zeros if `before` is null.
TWINRANK_DEVICE SliceAccumulators load_accumulators(const float* before, const ActiveHead& own,
                                                    const BlockWork& work) {
  SliceAccumulators accumulators{};
  if (before == nullptr) return accumulators;
  for_each_accumulator(accumulators, own, work,
                       [&](float& sum, Index i, bool) { sum = before[i]; });
  return accumulators;
}

/// An inactive token went through the mma instructions along with the other rows of its warp, which
/// can change its bits. Such a token is therefore stored from `before` instead.
TWINRANK_DEVICE void store_accumulators(float* out, const float* before,
                                        SliceAccumulators& accumulators, const ActiveHead& own,
                                        const BlockWork& work) {
  for_each_accumulator(accumulators, own, work, [&](float sum, Index i, bool is_active) {
    if (!is_active) sum = before == nullptr ? 0 : before[i];
    store(out, i, sum);
  });
}

}  // namespace twinrank::cuda::kernels
