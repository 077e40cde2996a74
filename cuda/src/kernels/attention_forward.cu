#include "kernels/attention_tile.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// The greatest score of row `i`. The 16 threads that share a row are half a warp.
TWINRANK_DEVICE float greatest_in_row(const Scores& scores, const Pairs& pairs, int i) {
  float greatest = -portable::infinity();
  repeat<Scores::kColumns>([&](int j) {
    if (pairs.has(tile_column(j))) greatest = portable::max(greatest, scores.values[i][j]);
  });
  for (int distance = kGridSide / 2; distance > 0; distance /= 2) {
    greatest = portable::max(greatest, __shfl_xor_sync(kAllLanes, greatest, distance));
  }
  return greatest;
}

/// Each row's weights, added in order. Four of the rows' threads sum one each, and pass it on.
TWINRANK_DEVICE ForRows<float> weight_sums(int keys) {
  const int row = tile_row(thread_column() % kThreadRows);
  float chain = 0;
  for (int key = 0; key < keys; ++key) chain += attention_memory().weights[key].values[row];
  ForRows<float> sums{};
  repeat<kThreadRows>([&](int i) { sums[i] = __shfl_sync(kAllLanes, chain, i, kGridSide); });
  return sums;
}

/// One thread's part of the running softmax.
template <int kBandDims>
struct Running {
  /// Takes in one block of keys. A row that sees none of them stays as it is.
  TWINRANK_DEVICE void advance(Scores& scores, const ForRows<Pairs>& pairs, const Panel& values) {
    ForRows<float> shift{};
    ForRows<float> rescale{};
    repeat<kThreadRows>([&](int i) {
      const float new_max = portable::max(max[i], greatest_in_row(scores, pairs[i], i)) + 0.0F;
      shift[i] = new_max == -portable::infinity() ? 0 : new_max;
      rescale[i] = portable::exp(max[i] - shift[i]);
      if (pairs[i].any()) max[i] = new_max;
    });
    set_weights(scores, pairs,
                [&](int i, int, float score) { return portable::exp(score - shift[i]); });
    const auto chains = weighted_chains<kBandDims>(values, pairs);
    weighted.each([&](int i, int j, float& total) {
      if (pairs[i].any()) total = portable::fma(total, rescale[i], chains.values[i][j]);
    });
    const ForRows<float> sums = weight_sums(static_cast<int>(values.terms));
    repeat<kThreadRows>([&](int i) {
      if (pairs[i].any()) sum[i] = portable::fma(sum[i], rescale[i], sums[i]);
    });
  }

  Patch<kOwnTokens, kBandDims> weighted;
  ForRows<float> max{};
  ForRows<float> sum{};
};

template <int kBandDims>
__global__ void __launch_bounds__(kBlockThreads, 1)
    attend_tiles(Tiling tiling, AttentionBlock block, SoftmaxState before, SoftmaxState after) {
  const Share share = share_of_queries(tiling);
  const Head queries = query_head(block.sizes, share.sequence, share.head);
  const Head keys = key_head(block, share.sequence, share.head / heads_a_kv_head(block));
  const Index statistics =
      statistic_index(block.sizes, share.sequence, share.head, share.first_token);
  const auto is_inside = [&](int i) { return share.first_token + tile_row(i) < queries.tokens; };

  Running<kBandDims> running{load_share<kBandDims>(before.weighted_values, queries, share)};
  repeat<kThreadRows>([&](int i) {
    const bool continues = before.max != nullptr && is_inside(i);
    running.max[i] = continues ? before.max[statistics + tile_row(i)] : -portable::infinity();
    running.sum[i] = continues ? before.sum[statistics + tile_row(i)] : 0;
  });

  const Index end_key = keys_seen(block, share);
  for (Index key = 0; key < end_key; key += kOtherTokens) {
    Scores scores = dot_products(vectors_of(block.q, queries, share.first_token),
                                 vectors_of(block.k, keys, key));
    scores.each([&](int, int, float& score) { score *= block.scale; });
    running.advance(scores, pairs_of_queries(block, share, key),
                    terms_of(block.v, keys, key, within_block(end_key, key), share.first_dim));
  }

  store_share(after.weighted_values, running.weighted, queries, share);
  repeat<kThreadRows>([&](int i) {
    if (share.first_dim != 0 || thread_column() != 0 || !is_inside(i)) return;
    store(after.max, statistics + tile_row(i), running.max[i]);
    store(after.sum, statistics + tile_row(i), running.sum[i]);
  });
}

/// The statistic of a vector, where vectors count in the order in which they are stored.
TWINRANK_DEVICE Index statistic_of_vector(const AttentionSizes& sizes, Index vector) {
  const Index token = vector / sizes.heads;
  return statistic_index(sizes, token / sizes.queries, vector % sizes.heads, token % sizes.queries);
}

Index vectors_in(const AttentionSizes& sizes) { return sizes.batch * sizes.queries * sizes.heads; }

}  // namespace

void attend(Queue& queue, const AttentionBlock& block, SoftmaxState before, SoftmaxState after) {
  launch_tiled(queue, tiling_of(block.sizes, block.sizes.queries, block.sizes.heads),
               attend_tiles<kNarrowBand>, attend_tiles<kWideBand>, block, before, after);
}

void finish_attention(Queue& queue, AttentionSizes sizes, SoftmaxState state, Typed out,
                      float* softmax_lse) {
  for_each_row_by_warp(queue, vectors_in(sizes), [=] __device__(Index vector, Index lane) {
    const Index statistic = statistic_of_vector(sizes, vector);
    const float sum = state.sum[statistic];
    if (lane == 0) store(softmax_lse, statistic, state.max[statistic] + portable::log(sum));
    for (Index d = lane; d < sizes.head_dim; d += kWarpLanes) {
      const float weighted = state.weighted_values[(vector * sizes.head_dim) + d];
      store(out, (vector * sizes.head_dim) + d, sum == 0 ? weighted : weighted / sum);
    }
  });
}

void attention_delta(Queue& queue, AttentionSizes sizes, Typed dout, Typed out, float* delta) {
  for_each_index(queue, vectors_in(sizes), [=] __device__(Index vector) {
    const Index first = vector * sizes.head_dim;
    store(delta, statistic_of_vector(sizes, vector), dot(sizes.head_dim, [&](Index d) {
            return Factors{load(dout, first + d), load(out, first + d)};
          }));
  });
}

}  // namespace twinrank::cuda::kernels
