// Two kernels, of which one owns queries and the other keys. Each recomputes the scores, and in
// return every sum has a single owner, which adds in the defined order without atomics.

#include "kernels/attention_tile.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// Leaves each pair's probability as its weight. `statistic(i, j)` is the index of its query's.
template <typename Statistic>
TWINRANK_DEVICE void set_probabilities(const AttentionBackward& op, Scores products,
                                       const ForRows<Pairs>& pairs, const Statistic& statistic) {
  set_weights(products, pairs, [&](int i, int j, float product) {
    return portable::exp((product * op.block.scale) - __ldg(op.softmax_lse + statistic(i, j)));
  });
}

/// Turns those weights into the scores' gradients, given the products of `dout` and `v`.
template <typename Statistic>
TWINRANK_DEVICE void set_score_gradients(const AttentionBackward& op, Scores products,
                                         const ForRows<Pairs>& pairs, const Statistic& statistic) {
  set_weights(products, pairs, [&](int i, int j, float product) {
    return weight_of(i, j) * (product - __ldg(op.delta + statistic(i, j))) * op.block.scale;
  });
}

template <int kBandDims>
TWINRANK_DEVICE void add_weighted(Patch<kOwnTokens, kBandDims>& totals, const Panel& vectors,
                                  const ForRows<Pairs>& pairs) {
  const auto chains = weighted_chains<kBandDims>(vectors, pairs);
  totals.each([&](int i, int j, float& total) {
    if (pairs[i].any()) total += chains.values[i][j];
  });
}

template <int kBandDims>
__global__ void __launch_bounds__(kBlockThreads, 1)
    query_gradients(Tiling tiling, AttentionBackward op) {
  const AttentionBlock& block = op.block;
  const Share share = share_of_queries(tiling);
  const Head queries = query_head(block.sizes, share.sequence, share.head);
  const Head keys = key_head(block, share.sequence, share.head / heads_a_kv_head(block));
  const Index statistics =
      statistic_index(block.sizes, share.sequence, share.head, share.first_token);
  const auto statistic = [&](int i, int) { return statistics + tile_row(i); };

  auto dq = load_share<kBandDims>(op.dq_before, queries, share);
  const Index end_key = keys_seen(block, share);
  for (Index key = 0; key < end_key; key += kOtherTokens) {
    const ForRows<Pairs> pairs = pairs_of_queries(block, share, key);
    set_probabilities(op,
                      dot_products(vectors_of(block.q, queries, share.first_token),
                                   vectors_of(block.k, keys, key)),
                      pairs, statistic);
    set_score_gradients(op,
                        dot_products(vectors_of(op.dout, queries, share.first_token),
                                     vectors_of(block.v, keys, key)),
                        pairs, statistic);
    add_weighted(dq, terms_of(block.k, keys, key, within_block(end_key, key), share.first_dim),
                 pairs);
  }
  store_share(op.dq, dq, queries, share);
}

/// A key is seen by the queries from this on.
TWINRANK_DEVICE Index first_viewer(const AttentionBlock& block, Index key) {
  if (key >= block.key_limit) return block.sizes.queries;
  return block.causal ? most(key, block.first_query) : block.first_query;
}

TWINRANK_DEVICE ForRows<Pairs> pairs_of_keys(const AttentionBlock& block, const Share& share,
                                             Index first_query) {
  ForRows<Pairs> pairs{};
  repeat<kThreadRows>([&](int i) {
    pairs[i] = {within_block(first_viewer(block, share.first_token + tile_row(i)), first_query),
                within_block(block.sizes.queries, first_query)};
  });
  return pairs;
}

template <int kBandDims>
__global__ void __launch_bounds__(kBlockThreads, 1)
    key_gradients(Tiling tiling, AttentionBackward op) {
  const AttentionBlock& block = op.block;
  const Share share = share_of(tiling, blockIdx.x);
  const Head keys = key_head(block, share.sequence, share.head);
  const Index group = heads_a_kv_head(block);
  const Index viewer = first_viewer(block, share.first_token);

  Patch<kOwnTokens, kBandDims> dk;
  Patch<kOwnTokens, kBandDims> dv;
  for (Index query = viewer < block.sizes.queries ? viewer / kOtherTokens * kOtherTokens : viewer;
       query < block.sizes.queries; query += kOtherTokens) {
    for (Index head = share.head * group; head < (share.head + 1) * group; ++head) {
      const ForRows<Pairs> pairs = pairs_of_keys(block, share, rederived(query));
      const int count = within_block(block.sizes.queries, query);
      const Head queries = query_head(block.sizes, share.sequence, head);
      const Index statistics = statistic_index(block.sizes, share.sequence, head, query);
      const auto statistic = [&](int, int j) { return statistics + tile_column(j); };
      set_probabilities(op,
                        dot_products(vectors_of(block.k, keys, share.first_token),
                                     vectors_of(block.q, queries, query)),
                        pairs, statistic);
      add_weighted(dv, terms_of(op.dout, queries, query, count, share.first_dim), pairs);
      set_score_gradients(op,
                          dot_products(vectors_of(block.v, keys, share.first_token),
                                       vectors_of(op.dout, queries, query)),
                          pairs, statistic);
      add_weighted(dk, terms_of(block.q, queries, query, count, share.first_dim), pairs);
    }
  }
  store_share(op.dk, dk, keys, share);
  store_share(op.dv, dv, keys, share);
}

}  // namespace

void attend_backward(Queue& queue, const AttentionBackward& operands) {
  const AttentionBlock& block = operands.block;
  launch_tiled(queue, tiling_of(block.sizes, block.sizes.queries, block.sizes.heads),
               query_gradients<kNarrowBand>, query_gradients<kWideBand>, operands);
  launch_tiled(queue, tiling_of(block.sizes, block.keys, block.kv_heads),
               key_gradients<kNarrowBand>, key_gradients<kWideBand>, operands);
}

}  // namespace twinrank::cuda::kernels
