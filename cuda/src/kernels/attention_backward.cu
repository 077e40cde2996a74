// The attention backward pass on CUDA cores, in the `portable` arithmetic: IEEE float32 operations
// in the fixed order of docs/arithmetic.md. LSE is the forward pass's log-sum-exp of each row, and
// delta is rowsum(dO * O). With S = scale Q K^T:
//
//   P = exp(S - LSE)    dS = scale P * (dO V^T - delta)
//   dQ = dS K           dK = dS^T Q          dV = P^T dO
//
// One kernel owns tiles of queries and computes dQ. A second kernel owns tiles of keys and computes
// dK and dV. Both recompute S and dO V^T, which makes 7 GEMMs where 5 would do. In return, one
// thread owns each sum, so no atomics are needed and the order of addition is fixed.
//
// The *weights* are the tile of P or dS in shared memory, and a *slice* is the part of head_dim
// that one block computes. attention_tile.cuh describes both.

#include "kernels/attention_tile.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// Sets the weights to P, given Q K^T. `statistic(i, j)` is the index of that score's query in the
/// row statistics.
template <typename Statistic>
TWINRANK_DEVICE void set_probabilities(const AttentionBackward& op, Scores products,
                                       const PerRow<ColumnRange>& unmasked,
                                       const Statistic& statistic) {
  set_weights(products, unmasked, [&](int i, int j, float product) {
    return portable::exp((product * op.block.scale) - __ldg(op.softmax_lse + statistic(i, j)));
  });
}

/// Replaces P in the weights with dS, given dO V^T.
template <typename Statistic>
TWINRANK_DEVICE void set_score_gradients(const AttentionBackward& op, Scores products,
                                         const PerRow<ColumnRange>& unmasked,
                                         const Statistic& statistic) {
  set_weights(products, unmasked, [&](int i, int j, float product) {
    return weight_of(i, j) * (product - __ldg(op.delta + statistic(i, j))) * op.block.scale;
  });
}

/// accumulators += weights x vectors. A fully masked row is skipped, since even adding +0 would
/// change an accumulator of -0.
template <int kSliceDims>
TWINRANK_DEVICE void add_weighted(ThreadTile<kBlockM, kSliceDims>& accumulators,
                                  const OperandView& vectors, const PerRow<ColumnRange>& unmasked) {
  const auto chains = weighted_chains<kSliceDims>(vectors, unmasked);
  accumulators.for_each([&](int i, int j, float& accumulator) {
    if (unmasked[i].any()) accumulator += chains.values[i][j];
  });
}

template <int kSliceDims>
__global__ void __launch_bounds__(kBlockThreads, 1) dq_kernel(Tiling tiling, AttentionBackward op) {
  const AttentionBlock& block = op.block;
  const BlockWork work = work_of_query_block(tiling);
  const HeadView queries = query_head(block.sizes, work.sequence, work.head);
  const HeadView keys = key_head(block, work.sequence, work.head / query_heads_per_kv_head(block));
  const Index statistics = statistic_index(block.sizes, work.sequence, work.head, work.first_token);
  const auto statistic = [&](int i, int) { return statistics + tile_row(i); };

  auto dq = load_tile<kSliceDims>(op.dq_before, queries, work);
  const Index end_key = visible_keys_end(block, work);
  for (Index key = 0; key < end_key; key += kBlockN) {
    const PerRow<ColumnRange> unmasked = unmasked_keys(block, work, key);
    set_probabilities(op,
                      dot_products(score_operand(block.q, queries, work.first_token),
                                   score_operand(block.k, keys, key)),
                      unmasked, statistic);
    set_score_gradients(op,
                        dot_products(score_operand(op.dout, queries, work.first_token),
                                     score_operand(block.v, keys, key)),
                        unmasked, statistic);
    add_weighted(dq, value_operand(block.k, keys, key, clamp_to_tile(end_key, key), work.first_dim),
                 unmasked);
  }
  store_tile(op.dq, dq, queries, work);
}

/// The first query that sees `key`, or the number of queries if no query does.
TWINRANK_DEVICE Index first_attending_query(const AttentionBlock& block, Index key) {
  if (key >= block.key_limit) return block.sizes.queries;
  return block.causal ? max_index(key, block.first_query) : block.first_query;
}

/// For rows that are keys: the unmasked columns in the tile of queries that starts at
/// `first_query`.
TWINRANK_DEVICE PerRow<ColumnRange> unmasked_queries(const AttentionBlock& block,
                                                     const BlockWork& work, Index first_query) {
  PerRow<ColumnRange> unmasked{};
  unrolled_for<kThreadRows>([&](int i) {
    unmasked[i] = {
        clamp_to_tile(first_attending_query(block, work.first_token + tile_row(i)), first_query),
        clamp_to_tile(block.sizes.queries, first_query)};
  });
  return unmasked;
}

template <int kSliceDims>
__global__ void __launch_bounds__(kBlockThreads, 1)
    dk_dv_kernel(Tiling tiling, AttentionBackward op) {
  const AttentionBlock& block = op.block;
  const BlockWork work = work_of_block(tiling, blockIdx.x);
  const HeadView keys = key_head(block, work.sequence, work.head);
  const Index group_size = query_heads_per_kv_head(block);
  const Index first_attending = first_attending_query(block, work.first_token);

  ThreadTile<kBlockM, kSliceDims> dk;
  ThreadTile<kBlockM, kSliceDims> dv;
  // docs/arithmetic.md fixes the order: query tiles aligned to 128 in ascending order, and within a
  // tile, each query head of the GQA group.
  for (Index query = first_attending < block.sizes.queries ? first_attending / kBlockN * kBlockN
                                                           : first_attending;
       query < block.sizes.queries; query += kBlockN) {
    for (Index head = work.head * group_size; head < (work.head + 1) * group_size; ++head) {
      const PerRow<ColumnRange> unmasked = unmasked_queries(block, work, prevent_hoisting(query));
      const int count = clamp_to_tile(block.sizes.queries, query);
      const HeadView queries = query_head(block.sizes, work.sequence, head);
      const Index statistics = statistic_index(block.sizes, work.sequence, head, query);
      const auto statistic = [&](int, int j) { return statistics + tile_column(j); };
      set_probabilities(op,
                        dot_products(score_operand(block.k, keys, work.first_token),
                                     score_operand(block.q, queries, query)),
                        unmasked, statistic);
      add_weighted(dv, value_operand(op.dout, queries, query, count, work.first_dim), unmasked);
      set_score_gradients(op,
                          dot_products(score_operand(block.v, keys, work.first_token),
                                       score_operand(op.dout, queries, query)),
                          unmasked, statistic);
      add_weighted(dk, value_operand(block.q, queries, query, count, work.first_dim), unmasked);
    }
  }
  store_tile(op.dk, dk, keys, work);
  store_tile(op.dv, dv, keys, work);
}

}  // namespace

void attend_backward(LaunchContext& context, const AttentionBackward& operands) {
  const AttentionBlock& block = operands.block;
  launch_tiled(context, tiling_of(block.sizes, block.sizes.queries, block.sizes.heads),
               dq_kernel<kNarrowSlice>, dq_kernel<kWideSlice>, operands);
  launch_tiled(context, tiling_of(block.sizes, block.keys, block.kv_heads),
               dk_dv_kernel<kNarrowSlice>, dk_dv_kernel<kWideSlice>, operands);
}

}  // namespace twinrank::cuda::kernels
