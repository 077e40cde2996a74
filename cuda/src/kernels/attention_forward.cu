// The attention forward pass on CUDA cores, with an online softmax as in FlashAttention. A block
// owns 64 queries and loops over the keys in tiles of 128. It computes one *slice* of value_dim, of
// 64 or 128 dimensions. attention_tile.cuh describes the tiling.
//
// `portable` is the default arithmetic: IEEE float32 operations in the fixed order of
// docs/arithmetic.md, which gives the same bits on a CPU and on any GPU. A *chain* is a sum that
// one thread adds up term by term.

#include "kernels/attention_tile.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// Turns the dot products into scores, which are -inf for masked pairs.
TWINRANK_DEVICE void to_scores(Scores& scores, const ScoreFunction& function,
                               const TileMask& mask) {
  visit_score_function(function, [&](const auto& score_of) {
    scores.for_each([&](int, int, float& score) { score = score_of(score).value; });
  });
  if (mask.covers(0, kBlockN)) return;
  scores.for_each([&](int i, int j, float& score) {
    if (!mask.of_row[i].has(tile_column(j))) score = -portable::infinity();
  });
}

/// The largest score of row `i`. The 16 threads that share a row are half a warp, so they combine
/// their values by shuffles. A maximum does not depend on the order.
TWINRANK_DEVICE float row_max(const Scores& scores, int i) {
  float largest = -portable::infinity();
  unrolled_for<Scores::kColumns>(
      [&](int j) { largest = portable::max(largest, scores.values[i][j]); });
  for (int distance = kThreadGridSide / 2; distance > 0; distance /= 2) {
    largest = portable::max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  return largest;
}

/// The sum of each row of P, in ascending order of keys. A shuffle tree would change that order, so
/// one thread sums a whole row: thread c of the half-warp takes row c % 4, and broadcasts the sum.
TWINRANK_DEVICE PerRow<float> row_sums(ColumnRange keys) {
  const int row = tile_row(thread_column() % kThreadRows);
  float chain = 0;
  for (int key = keys.first; key < keys.end; ++key) {
    chain += shared_storage().weights[key].values[row];
  }
  PerRow<float> sums{};
  unrolled_for<kThreadRows>(
      [&](int i) { sums[i] = __shfl_sync(kAllLanes, chain, i, kThreadGridSide); });
  return sums;
}

/// One thread's part of the online softmax: the unnormalised output, and each row's max and sum.
template <int kSliceDims>
struct OnlineSoftmax {
  /// Folds in one tile of keys. A row whose keys in this tile are all masked does not change.
  TWINRANK_DEVICE void advance(Scores& scores, const TileMask& mask, const OperandView& values) {
    PerRow<float> shift{};
    PerRow<float> rescale{};
    unrolled_for<kThreadRows>([&](int i) {
      // Adding 0 turns a maximum of -0 into +0.
      const float new_max = portable::max(max[i], row_max(scores, i)) + 0.0F;
      // If every score is -inf, subtracting the maximum would give NaN.
      shift[i] = new_max == -portable::infinity() ? 0 : new_max;
      rescale[i] = portable::exp(max[i] - shift[i]);
      if (mask.of_row[i].any()) max[i] = new_max;
    });
    scores.for_each(
        [&](int i, int j, float score) { weight_of(i, j) = portable::exp(score - shift[i]); });
    const auto chains = weighted_chains<kSliceDims>(values, mask);
    // output = output * rescale + P V, where `chains` holds this tile's P V.
    output.for_each([&](int i, int j, float& accumulator) {
      if (mask.of_row[i].any())
        accumulator = portable::fma(accumulator, rescale[i], chains.values[i][j]);
    });
    const PerRow<float> sums = row_sums(mask.of_block);
    unrolled_for<kThreadRows>([&](int i) {
      if (mask.of_row[i].any()) sum[i] = portable::fma(sum[i], rescale[i], sums[i]);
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
  const Index kv_head = work.head / query_heads_per_kv_head(block);
  const HeadView q = query_head(block, block.sizes.head_dim, work.sequence, work.head);
  const HeadView k = key_head(block, block.sizes.head_dim, work.sequence, kv_head);
  const HeadView v = key_head(block, block.value_dim, work.sequence, kv_head);
  const HeadView out = query_head(block, block.value_dim, work.sequence, work.head);
  const Index statistics = statistic_index(block.sizes, work.sequence, work.head, work.first_token);
  const auto in_bounds = [&](int i) { return work.first_token + tile_row(i) < q.tokens; };

  OnlineSoftmax<kSliceDims> softmax{load_tile<kSliceDims>(before.weighted_values, out, work)};
  unrolled_for<kThreadRows>([&](int i) {
    const bool has_state = before.max != nullptr && in_bounds(i);
    softmax.max[i] = has_state ? before.max[statistics + tile_row(i)] : -portable::infinity();
    softmax.sum[i] = has_state ? before.sum[statistics + tile_row(i)] : 0;
  });

  for_each_unmasked_tile<Rows::queries>(block.mask, work, [&](Index key) {
    Scores scores =
        dot_products(score_operand(block.q, q, work.first_token), score_operand(block.k, k, key));
    const TileMask mask = TileMask::at(key);
    to_scores(scores, block.scores, mask);
    softmax.advance(scores, mask,
                    value_operand(block.v, v, key, mask.of_block.end, work.first_dim));
  });

  store_tile(after.weighted_values, softmax.output, out, work);
  unrolled_for<kThreadRows>([&](int i) {
    // All slices of a head, and all 16 threads of a row, hold the same statistics, so only one
    // thread stores them.
    if (work.first_dim != 0 || thread_column() != 0 || !in_bounds(i)) return;
    store(after.max, statistics + tile_row(i), softmax.max[i]);
    store(after.sum, statistics + tile_row(i), softmax.sum[i]);
  });
}

}  // namespace

void attend(LaunchContext& context, const AttentionBlock& block, SoftmaxState before,
            SoftmaxState after) {
  launch_tiled(context, tiling_of(output_sizes(block)), sizeof(SharedStorage),
               attention_forward_kernel<kNarrowSlice>, attention_forward_kernel<kWideSlice>, block,
               before, after);
}

}  // namespace twinrank::cuda::kernels
