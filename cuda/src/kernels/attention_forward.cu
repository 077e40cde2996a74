// The attention forward pass on CUDA cores, with an online softmax as in FlashAttention. A block
// owns 64 queries and loops over the keys in tiles of 128. It computes one *slice* of head_dim, of
// 64 or 128 dimensions. attention_tile.cuh describes the tiling.
//
// `portable` is the default arithmetic: IEEE float32 operations in the fixed order of
// docs/arithmetic.md, which gives the same bits on a CPU and on any GPU. A *chain* is a sum that
// one thread adds up term by term.

#include "kernels/attention_tile.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// The largest unmasked score of row `i`. The 16 threads that share a row are half a warp, so they
/// combine their values by shuffles. A maximum does not depend on the order.
TWINRANK_DEVICE float row_max(const Scores& scores, const ColumnRange& unmasked, int i) {
  float largest = -portable::infinity();
  unrolled_for<Scores::kColumns>([&](int j) {
    if (unmasked.has(tile_column(j))) largest = portable::max(largest, scores.values[i][j]);
  });
  for (int distance = kThreadGridSide / 2; distance > 0; distance /= 2) {
    largest = portable::max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  return largest;
}

/// The sum of each row of P, in ascending order of keys. A shuffle tree would change that order, so
/// one thread sums a whole row: thread c of the half-warp takes row c % 4, and broadcasts the sum.
TWINRANK_DEVICE PerRow<float> row_sums(int keys) {
  const int row = tile_row(thread_column() % kThreadRows);
  float chain = 0;
  for (int key = 0; key < keys; ++key) chain += shared_storage().weights[key].values[row];
  PerRow<float> sums{};
  unrolled_for<kThreadRows>(
      [&](int i) { sums[i] = __shfl_sync(kAllLanes, chain, i, kThreadGridSide); });
  return sums;
}

/// One thread's part of the online softmax: the unnormalised output, and each row's max and sum.
template <int kSliceDims>
struct OnlineSoftmax {
  /// Folds in one tile of keys. A row whose keys in this tile are all masked does not change.
  TWINRANK_DEVICE void advance(Scores& scores, const PerRow<ColumnRange>& unmasked,
                               const OperandView& values) {
    PerRow<float> shift{};
    PerRow<float> rescale{};
    unrolled_for<kThreadRows>([&](int i) {
      // Adding 0 turns a maximum of -0 into +0.
      const float new_max = portable::max(max[i], row_max(scores, unmasked[i], i)) + 0.0F;
      // If every score is -inf, subtracting the maximum would give NaN.
      shift[i] = new_max == -portable::infinity() ? 0 : new_max;
      rescale[i] = portable::exp(max[i] - shift[i]);
      if (unmasked[i].any()) max[i] = new_max;
    });
    set_weights(scores, unmasked,
                [&](int i, int, float score) { return portable::exp(score - shift[i]); });
    const auto chains = weighted_chains<kSliceDims>(values, unmasked);
    // output = output * rescale + P V, where `chains` holds this tile's P V.
    output.for_each([&](int i, int j, float& accumulator) {
      if (unmasked[i].any())
        accumulator = portable::fma(accumulator, rescale[i], chains.values[i][j]);
    });
    const PerRow<float> sums = row_sums(static_cast<int>(values.k_size));
    unrolled_for<kThreadRows>([&](int i) {
      if (unmasked[i].any()) sum[i] = portable::fma(sum[i], rescale[i], sums[i]);
    });
  }

  ThreadTile<kBlockM, kSliceDims> output;
  PerRow<float> max{};
  PerRow<float> sum{};
};

template <int kSliceDims>
__global__ void __launch_bounds__(kBlockThreads, 1)
    attention_forward_kernel(Tiling tiling, AttentionBlock block, SoftmaxState before,
                             SoftmaxState after) {
  const BlockWork work = work_of_query_block(tiling);
  const HeadView queries = query_head(block.sizes, work.sequence, work.head);
  const HeadView keys = key_head(block, work.sequence, work.head / query_heads_per_kv_head(block));
  const Index statistics = statistic_index(block.sizes, work.sequence, work.head, work.first_token);
  const auto in_bounds = [&](int i) { return work.first_token + tile_row(i) < queries.tokens; };

  OnlineSoftmax<kSliceDims> softmax{load_tile<kSliceDims>(before.weighted_values, queries, work)};
  unrolled_for<kThreadRows>([&](int i) {
    const bool has_state = before.max != nullptr && in_bounds(i);
    softmax.max[i] = has_state ? before.max[statistics + tile_row(i)] : -portable::infinity();
    softmax.sum[i] = has_state ? before.sum[statistics + tile_row(i)] : 0;
  });

  const Index end_key = visible_keys_end(block, work);
  for (Index key = 0; key < end_key; key += kBlockN) {
    Scores scores = dot_products(score_operand(block.q, queries, work.first_token),
                                 score_operand(block.k, keys, key));
    scores.for_each([&](int, int, float& score) { score *= block.scale; });
    softmax.advance(scores, unmasked_keys(block, work, key),
                    value_operand(block.v, keys, key, clamp_to_tile(end_key, key), work.first_dim));
  }

  store_tile(after.weighted_values, softmax.output, queries, work);
  unrolled_for<kThreadRows>([&](int i) {
    // All slices of a head, and all 16 threads of a row, hold the same statistics, so only one
    // thread stores them.
    if (work.first_dim != 0 || thread_column() != 0 || !in_bounds(i)) return;
    store(after.max, statistics + tile_row(i), softmax.max[i]);
    store(after.sum, statistics + tile_row(i), softmax.sum[i]);
  });
}

/// Maps a row of q, viewed as [batch * queries * heads, head_dim], to its index in the statistics.
TWINRANK_DEVICE Index statistic_of_vector(const AttentionSizes& sizes, Index vector) {
  const Index token = vector / sizes.heads;
  return statistic_index(sizes, token / sizes.queries, vector % sizes.heads, token % sizes.queries);
}

Index vectors_in(const AttentionSizes& sizes) { return sizes.batch * sizes.queries * sizes.heads; }

}  // namespace

void attend(LaunchContext& context, const AttentionBlock& block, SoftmaxState before,
            SoftmaxState after) {
  launch_tiled(context, tiling_of(block.sizes, block.sizes.queries, block.sizes.heads),
               attention_forward_kernel<kNarrowSlice>, attention_forward_kernel<kWideSlice>, block,
               before, after);
}

void finish_attention(LaunchContext& context, AttentionSizes sizes, SoftmaxState state,
                      TypedPointer out, float* softmax_lse) {
  for_each_row_by_warp(context, vectors_in(sizes), [=] __device__(Index vector, Index lane) {
    const Index statistic = statistic_of_vector(sizes, vector);
    const float sum = state.sum[statistic];
    if (lane == 0) store(softmax_lse, statistic, state.max[statistic] + portable::log(sum));
    for (Index d = lane; d < sizes.head_dim; d += kWarpLanes) {
      const float output = state.weighted_values[(vector * sizes.head_dim) + d];
      // The sum is 0 for a query that saw no key.
      store(out, (vector * sizes.head_dim) + d, sum == 0 ? output : output / sum);
    }
  });
}

void attention_delta(LaunchContext& context, AttentionSizes sizes, TypedPointer dout,
                     TypedPointer out, float* delta) {
  for_each_index(context, vectors_in(sizes), [=] __device__(Index vector) {
    const Index first = vector * sizes.head_dim;
    store(delta, statistic_of_vector(sizes, vector), dot(sizes.head_dim, [&](Index d) {
            return Factors{load(dout, first + d), load(out, first + d)};
          }));
  });
}

}  // namespace twinrank::cuda::kernels
