// The attention backward pass on CUDA cores, in the `portable` arithmetic: IEEE float32 operations
// in the fixed order of docs/arithmetic.md. LSE is the forward pass's log-sum-exp of each row, and
// delta is rowsum(dO * O). With S = scale Q K^T:
//
//   P = exp(S - LSE)    dS = scale P * (dO V^T - delta)
//   dQ = dS K           dK = dS^T Q          dV = P^T dO
//
// Under a softcap, S is capped, and dS is also multiplied by the cap's slope.
//
// One kernel owns tiles of queries and computes dQ. A second kernel owns tiles of keys and computes
// dK and dV. Both recompute S and dO V^T, which makes 7 GEMMs where 5 would do. In return, one
// thread owns each sum, so no atomics are needed and the order of addition is fixed.
//
// The *weights* are the tile of P or dS in shared memory, and a *slice* is the part of a head
// that one block computes. attention_tile.cuh describes both.

#include "kernels/attention_tile.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// Under a softcap, each thread's slopes wait here during the GEMMs between P and dS, because no
/// registers are free for them.
struct CappedStorage {
  SharedStorage common;
  std::array<std::array<float, kBlockThreads>, std::size_t{kThreadRows} * Scores::kColumns> slopes;
};
static_assert(sizeof(CappedStorage) <= kGuaranteedSharedBytes);

TWINRANK_DEVICE float& slope_of(int i, int j) {
  return dynamic_shared_memory<CappedStorage>().slopes[(i * Scores::kColumns) + j][threadIdx.x];
}

/// Where the statistics of one tile's queries lie. The queries are the tile's rows or its columns.
template <Rows kOwned>
struct TileStatistics {
  static TWINRANK_DEVICE TileStatistics of(const AttentionSizes& sizes, Index sequence, Index head,
                                           Index first_query) {
    return {statistic_index(sizes, sequence, head, first_query),
            static_cast<int>(min_index(sizes.queries - first_query, kBlockN)) - 1};
  }

  /// Calls `body(i, j, the statistic of that pair's query)`. The pairs beyond the last query are
  /// masked, and get the last query's statistic.
  template <typename Body>
  TWINRANK_DEVICE void for_each_pair(const float* statistic, const Body& body) const {
    const auto of_query = [&](int query) { return __ldg(statistic + first + min(query, last)); };
    if constexpr (kOwned == Rows::queries) {
      unrolled_for<kThreadRows>([&](int i) {
        const float value = of_query(tile_row(i));
        unrolled_for<Scores::kColumns>([&](int j) { body(i, j, value); });
      });
    } else {
      unrolled_for<Scores::kColumns>([&](int j) {
        const float value = of_query(tile_column(j));
        unrolled_for<kThreadRows>([&](int i) { body(i, j, value); });
      });
    }
  }

  Index first;
  int last;
};

/// Sets the weights to P, given Q K^T. The mask plays no part until `weighted_chains`.
template <Rows kOwned>
TWINRANK_DEVICE void set_probabilities(const AttentionBackward& op, Scores scores,
                                       const TileStatistics<kOwned>& statistics) {
  const ScoreFunction& function = op.block.scores;
  visit_score_function(function, [&](const auto& score_of) {
    scores.for_each([&](int i, int j, float& dot) {
      const Score score = score_of(dot);
      dot = score.value;
      if (function.is_capped()) slope_of(i, j) = score.slope;
    });
  });
  statistics.for_each_pair(op.softmax_lse, [&](int i, int j, float softmax_lse) {
    weight_of(i, j) = portable::exp(scores.values[i][j] - softmax_lse);
  });
}

/// Replaces P in the weights with dS, given dO V^T.
template <Rows kOwned>
TWINRANK_DEVICE void set_score_gradients(const AttentionBackward& op, Scores gradients,
                                         const TileStatistics<kOwned>& statistics) {
  statistics.for_each_pair(op.delta, [&](int i, int j, float delta) {
    float& gradient = gradients.values[i][j];
    gradient = weight_of(i, j) * (gradient - delta) * op.block.scores.scale;
  });
  if (op.block.scores.is_capped()) {
    gradients.for_each([&](int i, int j, float& gradient) { gradient *= slope_of(i, j); });
  }
  gradients.for_each([&](int i, int j, float gradient) { weight_of(i, j) = gradient; });
}

/// accumulators += weights x the tile of `x` that starts at `tile_start`. A fully masked row is
/// skipped, since even adding +0 would change an accumulator of -0.
template <int kSliceDims>
TWINRANK_DEVICE void add_weighted(ThreadTile<kBlockM, kSliceDims>& accumulators, TypedPointer x,
                                  const HeadView& head, Index tile_start, Index first_dim) {
  const TileMask mask = TileMask::at(tile_start);
  const auto chains = weighted_chains<kSliceDims>(
      value_operand(x, head, tile_start, mask.of_block.end, first_dim), mask);
  accumulators.for_each([&](int i, int j, float& accumulator) {
    if (mask.of_row[i].any()) accumulator += chains.values[i][j];
  });
}

template <int kSliceDims>
__global__ void __launch_bounds__(kBlockThreads, 1) dq_kernel(Tiling tiling, AttentionBackward op) {
  const AttentionBlock& block = op.block;
  const BlockWork work = work_of_query_block(tiling);
  const Index kv_head = work.head / query_heads_per_kv_head(block);
  const HeadView q = query_head(block, block.sizes.head_dim, work.sequence, work.head);
  const HeadView k = key_head(block, block.sizes.head_dim, work.sequence, kv_head);
  const HeadView v = key_head(block, block.value_dim, work.sequence, kv_head);
  const HeadView dout = query_head(block, block.value_dim, work.sequence, work.head);
  const auto statistics =
      TileStatistics<Rows::queries>::of(block.sizes, work.sequence, work.head, work.first_token);

  auto dq = load_tile<kSliceDims>(op.dq_before, q, work);
  for_each_unmasked_tile<Rows::queries>(block.mask, work, [&](Index key) {
    set_probabilities(
        op,
        dot_products(score_operand(block.q, q, work.first_token), score_operand(block.k, k, key)),
        statistics);
    set_score_gradients(op,
                        dot_products(score_operand(op.dout, dout, work.first_token),
                                     score_operand(block.v, v, key)),
                        statistics);
    add_weighted(dq, block.k, k, key, work.first_dim);
  });
  store_tile(op.dq, dq, q, work);
}

template <int kSliceDims>
__global__ void __launch_bounds__(kBlockThreads, 1)
    dk_dv_kernel(Tiling tiling, AttentionBackward op) {
  const AttentionBlock& block = op.block;
  const BlockWork work = work_of_block(tiling, blockIdx.x);
  const HeadView k = key_head(block, block.sizes.head_dim, work.sequence, work.head);
  const HeadView v = key_head(block, block.value_dim, work.sequence, work.head);
  const Index group_size = query_heads_per_kv_head(block);

  ThreadTile<kBlockM, kSliceDims> dk;
  ThreadTile<kBlockM, kSliceDims> dv;
  // docs/arithmetic.md fixes the order: query tiles aligned to 128 in ascending order, and within a
  // tile, each query head of the GQA group.
  for_each_unmasked_tile<Rows::keys>(block.mask, work, [&](Index query) {
    for (Index head = work.head * group_size; head < (work.head + 1) * group_size; ++head) {
      const HeadView q = query_head(block, block.sizes.head_dim, work.sequence, head);
      const HeadView dout = query_head(block, block.value_dim, work.sequence, head);
      const auto statistics =
          TileStatistics<Rows::keys>::of(block.sizes, work.sequence, head, query);
      set_probabilities(op,
                        dot_products(score_operand(block.k, k, work.first_token),
                                     score_operand(block.q, q, query)),
                        statistics);
      // If K and V differ in width, the last slices hold only one of the two gradients.
      if (work.first_dim < v.width) add_weighted(dv, op.dout, dout, query, work.first_dim);
      if (work.first_dim >= k.width) continue;
      set_score_gradients(op,
                          dot_products(score_operand(block.v, v, work.first_token),
                                       score_operand(op.dout, dout, query)),
                          statistics);
      add_weighted(dk, block.q, q, query, work.first_dim);
    }
  });
  store_tile(op.dk, dk, k, work);
  store_tile(op.dv, dv, v, work);
}

}  // namespace

void attend_backward(LaunchContext& context, const AttentionBackward& operands) {
  const AttentionBlock& block = operands.block;
  const std::size_t shared_bytes =
      block.scores.is_capped() ? sizeof(CappedStorage) : sizeof(SharedStorage);
  launch_tiled(context, tiling_of(block.sizes), shared_bytes, dq_kernel<kNarrowSlice>,
               dq_kernel<kWideSlice>, operands);
  launch_tiled(context, tiling_of(dk_dv_sizes(block)), shared_bytes, dk_dv_kernel<kNarrowSlice>,
               dk_dv_kernel<kWideSlice>, operands);
}

}  // namespace twinrank::cuda::kernels
