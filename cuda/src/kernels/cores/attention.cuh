#pragma once

// What attention on tensor cores shares. A block owns 128 tokens of one head and a band of their
// dimensions, and each warp 16 of those tokens. Scores never leave the registers. A head wider than
// one band is scored a band at a time, by every block that has a part of it.

#include "kernels/attention_heads.cuh"
#include "kernels/cores/shared_tile.cuh"

namespace twinrank::cuda::kernels {

constexpr int kCoreTokens = portable::kAttentionBlock;
constexpr int kCoreBand = 128;
constexpr int kBandSquares = kCoreBand / kSquareSide;
static_assert(kCoreTokens == kBlockThreads / kWarpLanes * kSquareSide);

template <int kTokens>
using TokenTile = SharedTile<kTokens, kCoreBand>;
using BandSums = std::array<Square, kBandSquares>;

inline Tiling core_tiling(const AttentionSizes& sizes, Index tokens, Index heads) {
  return Tiling::of(sizes, tokens, heads, {kCoreTokens, kCoreBand});
}

/// [first, end)
struct Tokens {
  TWINRANK_DEVICE bool has(Index token) const { return token >= first && token < end; }

  Index first, end;
};

/// Those that see a key. The rest read as zeros, and keep their sums.
TWINRANK_DEVICE Tokens active_queries(const AttentionBlock& block) {
  return {block.first_query, block.key_limit > 0 ? block.sizes.queries : 0};
}

/// The same for those that a query sees.
TWINRANK_DEVICE Tokens active_keys(const AttentionBlock& block) {
  if (block.first_query >= block.sizes.queries) return {0, 0};
  return {0, block.causal ? least(block.key_limit, block.sizes.queries) : block.key_limit};
}

/// One head of a tensor, with the tokens that take part.
struct ActiveHead {
  TWINRANK_DEVICE Window window(Typed x, Index token, Index dim) const {
    return {halves_of(x, head.element(token, dim)), head.stride, active.end - token,
            head.head_dim - dim, active.first - token};
  }

  Head head;
  Tokens active;
};

TWINRANK_DEVICE Index first_of_warp(const Share& share) {
  return share.first_token + (Index{warp_index()} * kSquareSide);
}

/// The keys that the last of the queries before `end_query` sees.
TWINRANK_DEVICE Index keys_before(const AttentionBlock& block, Index end_query) {
  if (end_query <= block.first_query) return 0;
  return block.causal ? least(end_query, active_keys(block).end) : active_keys(block).end;
}

/// A stretch of the other side's tokens, counted from its first: those that the warp's sums take
/// in, and those that each of a lane's two rows is paired with.
struct Pairing {
  struct Range {
    int first, end;
  };

  static TWINRANK_DEVICE Range within(Tokens tokens, Index start) {
    const auto clamped = [&](Index token) {
      return static_cast<int>(most(least(token - start, kCoreTokens), 0));
    };
    return {clamped(tokens.first), clamped(tokens.end)};
  }

  static TWINRANK_DEVICE Pairing of_queries(const AttentionBlock& block, const Share& share,
                                            Index key) {
    const auto seen = [&](int queries) {
      return within({0, keys_before(block, first_of_warp(share) + queries)}, key);
    };
    const bool is_inside = first_of_warp(share) < block.sizes.queries;
    return {is_inside ? seen(kSquareSide) : Range{},
            {seen(row_of_half(0) + 1), seen(row_of_half(1) + 1)}};
  }

  static TWINRANK_DEVICE Pairing of_keys(const AttentionBlock& block, const Share& share,
                                         Index query) {
    const auto viewers = [&](int row) {
      const Index first = most(block.first_query, block.causal ? first_of_warp(share) + row : 0);
      return within({first, block.sizes.queries}, query);
    };
    const bool is_inside = first_of_warp(share) < active_keys(block).end;
    return {is_inside ? viewers(0) : Range{}, {viewers(row_of_half(0)), viewers(row_of_half(1))}};
  }

  TWINRANK_DEVICE bool takes(int square) const {
    return (square + 1) * kSquareSide > taken.first && square * kSquareSide < taken.end;
  }
  TWINRANK_DEVICE bool pairs(int square, int i) const {
    const int other = (square * kSquareSide) + square_column(i);
    return other >= rows[half_of(i)].first && other < rows[half_of(i)].end;
  }

  Range taken;
  std::array<Range, 2> rows;
};

/// Adds the products of the warp's tokens and the others, over the first `dims` of a band.
template <typename Format, int kOthers>
TWINRANK_DEVICE void add_scores(std::array<Square, kOthers / kSquareSide>& scores,
                                TokenTile<kCoreTokens>& own, TokenTile<kOthers>& others,
                                Index dims) {
  const auto end = static_cast<int>(least(dims, kCoreBand));
#pragma unroll 1
  for (int d = 0; d < end; d += kSquareSide) {
    const Operands left = own.left<Contiguous::terms>(warp_index() * kSquareSide, d);
    repeat<kOthers / kSquareSide>([&](int j) {
      multiply<Format>(scores[j], left,
                       others.template right<Contiguous::terms>(j * kSquareSide, d));
    });
  }
}

/// Adds the vectors of one square's tokens, each times its rounded weight.
template <typename Format, int kOthers>
TWINRANK_DEVICE void add_weighted(BandSums& sums, const Square& weights,
                                  TokenTile<kOthers>& vectors, int square, Index dims) {
  const Operands left = rounded_to_left<Format>(weights);
  const auto add_half_from = [&](int first) {
    repeat<kBandSquares / 2>([&](int j) {
      multiply<Format>(sums[first + j], left,
                       vectors.template right<Contiguous::extent>((first + j) * kSquareSide,
                                                                  square * kSquareSide));
    });
  };
  add_half_from(0);
  if (dims > kCoreBand / 2) add_half_from(kBandSquares / 2);
}

/// Calls `body(sum, its element, whether its token is active)` for those inside the tensor.
template <typename Body>
TWINRANK_DEVICE void each_own_sum(BandSums& sums, const ActiveHead& own, const Share& share,
                                  const Body& body) {
  const auto dims = static_cast<int>(least(own.head.head_dim - share.first_dim, kCoreBand));
  repeat<2>([&](int half) {
    const Index token = first_of_warp(share) + row_of_half(half);
    if (token >= own.head.tokens) return;
    const Index first = own.head.element(token, share.first_dim);
    repeat<kBandSquares * 8>([&](int n) {
      const int d = (n / 8 * kSquareSide) + square_column(n % 8);
      if (half_of(n) == half && d < dims)
        body(sums[n / 8][n % 8], first + d, own.active.has(token));
    });
  });
}

/// Zeros where there is no tensor.
TWINRANK_DEVICE BandSums load_sums(const float* before, const ActiveHead& own, const Share& share) {
  BandSums sums{};
  if (before == nullptr) return sums;
  each_own_sum(sums, own, share, [&](float& sum, Index i, bool) { sum = before[i]; });
  return sums;
}

/// An inactive token has been through the instructions with its neighbours, which must not show.
TWINRANK_DEVICE void store_sums(float* out, const float* before, BandSums& sums,
                                const ActiveHead& own, const Share& share) {
  each_own_sum(sums, own, share, [&](float sum, Index i, bool is_active) {
    if (!is_active) sum = before == nullptr ? 0 : before[i];
    store(out, i, sum);
  });
}

}  // namespace twinrank::cuda::kernels
