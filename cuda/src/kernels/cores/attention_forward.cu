// A block of values loads while its keys are scored, and the next keys while the values are summed.

#include "kernels/cores/attention.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kKeySquares = kCoreTokens / kSquareSide;

using BlockScores = std::array<Square, kKeySquares>;

struct ForwardTiles {
  TokenTile<kCoreTokens> q, k, v;
};

/// Four neighbouring lanes share a row.
template <typename Combine>
TWINRANK_DEVICE float over_row(float x, const Combine& combine) {
  static_assert(internal::kRowSumChains == 4);
  x = combine(x, __shfl_xor_sync(kAllLanes, x, 1));
  return combine(x, __shfl_xor_sync(kAllLanes, x, 2));
}

/// Calls `body(value, its square, its place there)` for one of a lane's two rows.
template <std::size_t kSquares, typename Body>
TWINRANK_DEVICE void each_in_row(std::array<Square, kSquares>& squares, int half,
                                 const Body& body) {
  repeat<kSquares * 8>([&](int n) {
    if (half_of(n) == half) body(squares[n / 8][n % 8], n / 8, n % 8);
  });
}

/// The running softmax of one query.
struct RowStatistics {
  /// Turns the row's products into probabilities, and returns the factor for the earlier sums.
  TWINRANK_DEVICE float advance(BlockScores& scores, int half, const Pairing& pairing,
                                float scale) {
    float greatest = -portable::infinity();
    each_in_row(scores, half, [&](float& score, int square, int i) {
      score = pairing.pairs(square, i) ? score * scale : -portable::infinity();
      greatest = portable::max(greatest, score);
    });
    const float new_max = portable::max(max, over_row(greatest, portable::max)) + 0.0F;
    const float shift = new_max == -portable::infinity() ? 0 : new_max;
    float chain = 0;
    each_in_row(scores, half, [&](float& score, int, int) {
      score = portable::exp(score - shift);
      chain += score;
    });
    const float rescale = portable::exp(max - shift);
    max = new_max;
    sum = portable::fma(sum, rescale, over_row(chain, [](float a, float b) { return a + b; }));
    return rescale;
  }

  float max = -portable::infinity();
  float sum = 0;
};

template <typename Format>
class Forward {
 public:
  TWINRANK_DEVICE Forward(const Tiling& tiling, const AttentionBlock& block)
      : block_(block),
        share_(share_of_queries(tiling)),
        queries_{query_head(block.sizes, share_.sequence, share_.head), active_queries(block)},
        keys_{key_head(block, share_.sequence, share_.head / heads_a_kv_head(block)),
              active_keys(block)} {}

  TWINRANK_DEVICE void run(const SoftmaxState& before, const SoftmaxState& after) {
    BandSums weighted = load_sums(before.weighted_values, queries_, share_);
    std::array<RowStatistics, 2> rows{load_statistics(before, 0), load_statistics(before, 1)};
    const Index end_key = keys_before(block_, share_.first_token + kCoreTokens);
    if (end_key > 0) start_scoring_copies(0, 0);
#pragma unroll 1
    for (Index key = 0; key < end_key; key += kCoreTokens) {
      const Pairing pairing = Pairing::of_queries(block_, share_, key);
      BlockScores scores = score(key, pairing.takes(0));
      await_copies();
      if (key + kCoreTokens < end_key) start_scoring_copies(key + kCoreTokens, 0);
      if (pairing.takes(0)) advance(scores, pairing, rows, weighted);
    }
    store_sums(after.weighted_values, before.weighted_values, weighted, queries_, share_);
    repeat<2>([&](int half) {
      store_statistics(
          after, half,
          queries_.active.has(token(half)) ? rows[half] : load_statistics(before, half));
    });
  }

 private:
  static TWINRANK_DEVICE ForwardTiles& tiles() { return dynamic_shared_memory<ForwardTiles>(); }
  TWINRANK_DEVICE Index head_dim() const { return block_.sizes.head_dim; }
  TWINRANK_DEVICE Index token(int half) const { return first_of_warp(share_) + row_of_half(half); }
  TWINRANK_DEVICE Index statistic(int half) const {
    return statistic_index(block_.sizes, share_.sequence, share_.head, token(half));
  }

  TWINRANK_DEVICE RowStatistics load_statistics(const SoftmaxState& state, int half) const {
    if (state.max == nullptr || token(half) >= block_.sizes.queries) return {};
    return {state.max[statistic(half)], state.sum[statistic(half)]};
  }

  TWINRANK_DEVICE void store_statistics(const SoftmaxState& state, int half,
                                        RowStatistics row) const {
    if (share_.first_dim != 0 || square_column(0) != 0 || token(half) >= block_.sizes.queries)
      return;
    store(state.max, statistic(half), row.max);
    store(state.sum, statistic(half), row.sum);
  }

  TWINRANK_DEVICE void start_scoring_copies(Index key, Index dim) const {
    if (key == 0 || head_dim() > kCoreBand) {
      tiles().q.start_copy(queries_.window(block_.q, share_.first_token, dim));
    }
    tiles().k.start_copy(keys_.window(block_.k, key, dim));
    commit_copies();
  }

  TWINRANK_DEVICE BlockScores score(Index key, bool is_needed) const {
    BlockScores scores{};
    await_copies();
    tiles().v.start_copy(keys_.window(block_.v, key, share_.first_dim));
    commit_copies();
#pragma unroll 1
    for (Index dim = 0; dim < head_dim(); dim += kCoreBand) {
      if (dim > 0) {
        __syncthreads();
        start_scoring_copies(key, dim);
        await_copies();
      }
      if (is_needed) add_scores<Format>(scores, tiles().q, tiles().k, head_dim() - dim);
    }
    return scores;
  }

  TWINRANK_DEVICE void advance(BlockScores& scores, const Pairing& pairing,
                               std::array<RowStatistics, 2>& rows, BandSums& weighted) const {
    repeat<2>([&](int half) {
      const float rescale = rows[half].advance(scores, half, pairing, block_.scale);
      each_in_row(weighted, half, [&](float& sum, int, int) { sum *= rescale; });
    });
    repeat<kKeySquares>([&](int square) {
      if (!pairing.takes(square)) return;
      add_weighted<Format>(weighted, scores[square], tiles().v, square,
                           head_dim() - share_.first_dim);
    });
  }

  const AttentionBlock& block_;
  Share share_;
  ActiveHead queries_;
  ActiveHead keys_;
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    softmax_on_cores(Tiling tiling, AttentionBlock block, SoftmaxState before, SoftmaxState after) {
  Forward<Format>(tiling, block).run(before, after);
}

}  // namespace

void attend_on_cores(Queue& queue, const AttentionBlock& block, SoftmaxState before,
                     SoftmaxState after) {
  const Tiling tiling = core_tiling(block.sizes, block.sizes.queries, block.sizes.heads);
  visit_mma_format(block.q.dtype, [&]<typename Format>(Format) {
    launch(queue, softmax_on_cores<Format>, grid_of_tiles(queue, tiling.blocks()), kBlockThreads,
           sizeof(ForwardTiles), tiling, block, before, after);
  });
}

}  // namespace twinrank::cuda::kernels
