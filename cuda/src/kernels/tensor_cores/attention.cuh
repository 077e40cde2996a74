#pragma once

// The code that the tensor-core attention kernels share. A *fragment* is a 16 x 16 matrix in a
// warp's registers, of which each lane holds 8 values in two rows: see mma.cuh.
//
// A block owns 128 tokens of one head, which are the rows of its score tile, and each of its 8
// warps owns 16 of those rows. Rows are queries and columns are keys, except in the dK/dV kernel,
// which swaps them. As in FlashAttention-2, the scores stay in the warp's registers.
//
// A block's output covers a slice of at most 128 dimensions. For a wider head, the block of each
// slice recomputes the scores, over all slices in turn.

#include "kernels/attention_layout.cuh"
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

inline Tiling tensor_core_tiling(const AttentionSizes& sizes, Index tokens, Index heads) {
  return Tiling::of(sizes, tokens, heads, {kTileTokens, kSliceWidth});
}

/// The tokens [first, end).
struct TokenRange {
  TWINRANK_DEVICE bool has(Index token) const { return token >= first && token < end; }

  Index first, end;
};

/// The queries that see at least one key. The other queries load as zeros, and their outputs keep
/// their previous values.
TWINRANK_DEVICE TokenRange active_queries(const AttentionBlock& block) {
  return {block.first_query, block.key_limit > 0 ? block.sizes.queries : 0};
}

/// The keys that at least one query sees. The other keys load as zeros.
TWINRANK_DEVICE TokenRange active_keys(const AttentionBlock& block) {
  if (block.first_query >= block.sizes.queries) return {0, 0};
  return {0, block.causal ? min_index(block.key_limit, block.sizes.queries) : block.key_limit};
}

/// One head of a tensor, with the range of tokens that the mask does not exclude entirely.
struct ActiveHead {
  TWINRANK_DEVICE GlobalTile global_tile(TypedPointer x, Index token, Index dim) const {
    return {elements_from(x, head.element(token, dim)), head.stride, active.end - token,
            head.head_dim - dim, active.first - token};
  }

  HeadView head;
  TokenRange active;
};

TWINRANK_DEVICE Index first_token_of_warp(const BlockWork& work) {
  return work.first_token + (Index{warp_index()} * kFragmentSide);
}

/// The end of the keys that any query before `end_query` sees.
TWINRANK_DEVICE Index visible_keys_before(const AttentionBlock& block, Index end_query) {
  if (end_query <= block.first_query) return 0;
  return block.causal ? min_index(end_query, active_keys(block).end) : active_keys(block).end;
}

/// The attention mask for one warp and one tile of columns, with columns counted from the tile's
/// first. A warp skips a fragment that is masked for all 16 rows. In any other fragment, masked
/// scores get a weight of 0.
struct WarpMask {
  struct Range {
    int first, end;
  };

  static TWINRANK_DEVICE Range clamp_to_tile(TokenRange tokens, Index start) {
    const auto clamped = [&](Index token) {
      return static_cast<int>(max_index(min_index(token - start, kTileTokens), 0));
    };
    return {clamped(tokens.first), clamped(tokens.end)};
  }

  /// For a warp whose rows are queries, and the tile of keys that starts at `key`.
  static TWINRANK_DEVICE WarpMask of_queries(const AttentionBlock& block, const BlockWork& work,
                                             Index key) {
    const auto seen = [&](int queries) {
      return clamp_to_tile({0, visible_keys_before(block, first_token_of_warp(work) + queries)},
                           key);
    };
    const bool in_bounds = first_token_of_warp(work) < block.sizes.queries;
    return {in_bounds ? seen(kFragmentSide) : Range{},
            {seen(row_of_half(0) + 1), seen(row_of_half(1) + 1)}};
  }

  /// For a warp whose rows are keys, and the tile of queries that starts at `query`.
  static TWINRANK_DEVICE WarpMask of_keys(const AttentionBlock& block, const BlockWork& work,
                                          Index query) {
    const auto attending = [&](int row) {
      const Index first =
          max_index(block.first_query, block.causal ? first_token_of_warp(work) + row : 0);
      return clamp_to_tile({first, block.sizes.queries}, query);
    };
    const bool in_bounds = first_token_of_warp(work) < active_keys(block).end;
    return {in_bounds ? attending(0) : Range{},
            {attending(row_of_half(0)), attending(row_of_half(1))}};
  }

  /// Whether the warp needs any of the 16 columns of this fragment.
  TWINRANK_DEVICE bool touches(int fragment) const {
    return (fragment + 1) * kFragmentSide > warp_range.first &&
           fragment * kFragmentSide < warp_range.end;
  }
  /// Whether this lane's accumulator `i` of the fragment is unmasked.
  TWINRANK_DEVICE bool is_unmasked(int fragment, int i) const {
    const int column = (fragment * kFragmentSide) + fragment_column(i);
    return column >= rows[row_half_of(i)].first && column < rows[row_half_of(i)].end;
  }

  /// The columns that any of the warp's rows needs.
  Range warp_range;
  /// The unmasked columns of each of this lane's two rows.
  std::array<Range, 2> rows;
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
  const auto dims = static_cast<int>(min_index(own.head.head_dim - work.first_dim, kSliceWidth));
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
