// The attention backward pass on tensor cores. ../attention_backward.cu has the formulas, and this
// file has the same two kernels: one owns 128 queries and computes dQ, and the other owns 128 keys
// and computes dK and dV. One warp owns each sum, so no atomics are needed.
//
// A block keeps its own tokens' two tensors in shared memory: Q and dO, or K and V. The other two
// tensors stream through in steps of 32 tokens, double-buffered, so that the next step loads while
// the current step is multiplied. `main_loop` serves both kernels, and its `Owner` supplies the
// parts that differ.
//
// A *slice* is up to 128 dimensions of a head, and a block computes the gradients of one slice. A
// *fragment* is a 16 x 16 matrix in a warp's registers, with 8 values in each lane.

#include "kernels/tensor_cores/attention.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kStepTokens = 32;
constexpr int kStepFragments = kStepTokens / kFragmentSide;

/// The tiles of Q and dO, or of K and V, for the same tokens.
template <int kTokens>
struct TilePair {
  TWINRANK_DEVICE void start_copies(TypedPointer from_q_or_k, TypedPointer from_dout_or_v,
                                    const ActiveHead& head, Index token, Index dim) {
    q_or_k.start_copy(head.global_tile(from_q_or_k, token, dim));
    dout_or_v.start_copy(head.global_tile(from_dout_or_v, token, dim));
  }

  TokenTile<kTokens> q_or_k, dout_or_v;
};

struct BackwardTiles {
  TilePair<kTileTokens> own;
  std::array<TilePair<kStepTokens>, 2> streamed;
};

/// One step of the main loop: the 32 streamed tokens from `token` on. `head` is the query head in
/// the dK/dV kernel, and is unused in the dQ kernel.
struct Step {
  Index token, head;
};

struct QueryStatistics {
  float softmax_lse = 0;
  float delta = 0;
};

TWINRANK_DEVICE QueryStatistics statistics_of(const AttentionBackward& op, const BlockWork& work,
                                              Index head, Index query) {
  if (query >= op.block.sizes.queries) return {};
  const Index i = statistic_index(op.block.sizes, work.sequence, head, query);
  return {__ldg(op.softmax_lse + i), __ldg(op.delta + i)};
}

/// One step's score fragments. `p` first holds Q K^T, and `ds` first holds dO V^T.
struct StepWeights {
  /// Turns the two GEMMs' results into P and dS. `statistics(fragment, i)` gives the LSE and delta
  /// of that element's query.
  template <typename Statistics>
  TWINRANK_DEVICE void compute_p_and_ds(const WarpMask& mask, float scale,
                                        const Statistics& statistics) {
    unrolled_for<kStepFragments * 8>([&](int n) {
      const int fragment = n / 8;
      const int i = n % 8;
      const QueryStatistics query = statistics(fragment, i);
      const float probability = portable::exp((p[fragment][i] * scale) - query.softmax_lse);
      const float gradient = probability * (ds[fragment][i] - query.delta) * scale;
      p[fragment][i] = mask.is_unmasked(fragment, i) ? probability : 0;
      ds[fragment][i] = mask.is_unmasked(fragment, i) ? gradient : 0;
    });
  }

  std::array<AccumulatorFragment, kStepFragments> p{}, ds{};
};

/// Starts loading a step's tiles, for the slice that starts at `dim`, into streamed buffer
/// `buffer`. `with_own` also loads that slice of the block's own tokens.
template <typename Owner>
TWINRANK_DEVICE void start_step_copies(const Owner& owner, Step step, unsigned buffer, Index dim,
                                       bool with_own) {
  auto& tiles = dynamic_shared_memory<BackwardTiles>();
  if (with_own) owner.start_own_copies(tiles.own, dim);
  owner.start_streamed_copies(tiles.streamed[buffer], step, dim);
  commit_copies();
}

/// Waits for a step's tiles of the slice that starts at `dim`, and returns the buffer that holds
/// them.
///
/// A head of one slice uses buffer `current`, and prefetches the next step into the other buffer. A
/// wider head cannot prefetch: buffer `current` holds the block's output slice for the second
/// GEMMs, and each slice in turn passes through the other buffer for the scores.
template <typename Owner>
TWINRANK_DEVICE unsigned wait_for_slice(const Owner& owner, Step step, unsigned current, Index dim,
                                        bool is_wide) {
  if (is_wide) {
    __syncthreads();
    start_step_copies(owner, step, current ^ 1, dim, true);
    if (dim == 0) start_step_copies(owner, step, current, owner.work.first_dim, false);
  }
  wait_for_copies();
  if (is_wide) return current ^ 1;
  if (owner.has_step(owner.next_step(step)))
    start_step_copies(owner, owner.next_step(step), current ^ 1, 0, false);
  return current;
}

/// For each step, computes Q K^T and dO V^T over all slices of the head, and then lets the owner
/// accumulate its gradients.
template <typename Format, typename Owner>
TWINRANK_DEVICE void main_loop(Owner& owner, Index head_dim) {
  auto& tiles = dynamic_shared_memory<BackwardTiles>();
  const bool is_wide = head_dim > kSliceWidth;
  Step step = owner.first_step();
  if (owner.has_step(step) && !is_wide) start_step_copies(owner, step, 0, 0, true);
#pragma unroll 1
  for (unsigned current = 0; owner.has_step(step); step = owner.next_step(step), current ^= 1) {
    const WarpMask mask = owner.mask_of(step);
    const bool is_needed = mask.touches(0) || mask.touches(1);
    StepWeights weights;
#pragma unroll 1
    for (Index dim = 0; dim == 0 || dim < head_dim; dim += kSliceWidth) {
      TilePair<kStepTokens>& streamed =
          tiles.streamed[wait_for_slice(owner, step, current, dim, is_wide)];
      // A fully masked warp skips the mmas, but must still copy tiles and join the barriers.
      if (!is_needed) continue;
      add_scores<Format>(weights.p, tiles.own.q_or_k, streamed.q_or_k, head_dim - dim);
      add_scores<Format>(weights.ds, tiles.own.dout_or_v, streamed.dout_or_v, head_dim - dim);
    }
    if (is_needed) owner.accumulate(step, mask, weights, tiles.streamed[current]);
  }
}

/// The dQ kernel's part of the main loop, which streams the visible keys in ascending order.
template <typename Format>
struct QueryOwner {
  TWINRANK_DEVICE ActiveHead queries() const {
    return {query_head(op.block.sizes, work.sequence, work.head), active_queries(op.block)};
  }

  static TWINRANK_DEVICE Step first_step() { return {}; }
  static TWINRANK_DEVICE Step next_step(Step step) { return {step.token + kStepTokens, 0}; }
  TWINRANK_DEVICE bool has_step(Step step) const {
    return step.token < visible_keys_before(op.block, work.first_token + kTileTokens);
  }
  TWINRANK_DEVICE WarpMask mask_of(Step step) const {
    return WarpMask::of_queries(op.block, work, step.token);
  }

  TWINRANK_DEVICE void start_own_copies(TilePair<kTileTokens>& tiles, Index dim) const {
    tiles.start_copies(op.block.q, op.dout, queries(), work.first_token, dim);
  }
  TWINRANK_DEVICE void start_streamed_copies(TilePair<kStepTokens>& tiles, Step step,
                                             Index dim) const {
    const HeadView keys =
        key_head(op.block, work.sequence, work.head / query_heads_per_kv_head(op.block));
    tiles.start_copies(op.block.k, op.block.v, {keys, active_keys(op.block)}, step.token, dim);
  }

  TWINRANK_DEVICE void accumulate(Step /*step*/, const WarpMask& mask, StepWeights& weights,
                                  TilePair<kStepTokens>& keys) {
    weights.compute_p_and_ds(mask, op.block.scale,
                             [&](int, int i) { return rows[row_half_of(i)]; });
    const Index dims = op.block.sizes.head_dim - work.first_dim;
    unrolled_for<kStepFragments>([&](int fragment) {
      if (mask.touches(fragment))
        add_weighted<Format>(dq, weights.ds[fragment], keys.q_or_k, fragment, dims);
    });
  }

  const AttentionBackward& op;
  BlockWork work;
  /// The statistics of the two queries whose rows this lane holds.
  std::array<QueryStatistics, 2> rows{};
  SliceAccumulators dq{};
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    dq_kernel_on_tensor_cores(Tiling tiling, AttentionBackward op) {
  const BlockWork work = work_of_query_block(tiling);
  QueryOwner<Format> owner{op, work};
  unrolled_for<2>([&](int half) {
    owner.rows[half] =
        statistics_of(op, work, work.head, first_token_of_warp(work) + row_of_half(half));
  });
  owner.dq = load_accumulators(op.dq_before, owner.queries(), work);
  main_loop<Format>(owner, op.block.sizes.head_dim);
  store_accumulators(op.dq, op.dq_before, owner.dq, owner.queries(), work);
}

/// The dK/dV kernel's part of the main loop, which streams the queries of each head in the GQA
/// group.
template <typename Format>
struct KeyOwner {
  TWINRANK_DEVICE ActiveHead keys() const {
    return {key_head(op.block, work.sequence, work.head), active_keys(op.block)};
  }

  TWINRANK_DEVICE Step first_step() const {
    const Index first_attending =
        max_index(op.block.first_query, op.block.causal ? work.first_token : 0);
    return {first_attending / kTileTokens * kTileTokens, first_head};
  }
  /// docs/arithmetic.md fixes the order: one tile of 128 queries for each head of the group in
  /// turn, and then the next tile.
  TWINRANK_DEVICE Step next_step(Step step) const {
    const Index next = step.token + kStepTokens;
    if (next % kTileTokens != 0 && next < op.block.sizes.queries) return {next, step.head};
    const Index tile_start = step.token / kTileTokens * kTileTokens;
    if (step.head + 1 < end_head) return {tile_start, step.head + 1};
    return {tile_start + kTileTokens, first_head};
  }
  TWINRANK_DEVICE bool has_step(Step step) const {
    return step.token < op.block.sizes.queries && step.head < end_head &&
           work.first_token < active_keys(op.block).end;
  }
  TWINRANK_DEVICE WarpMask mask_of(Step step) const {
    return WarpMask::of_keys(op.block, work, step.token);
  }

  TWINRANK_DEVICE void start_own_copies(TilePair<kTileTokens>& tiles, Index dim) const {
    tiles.start_copies(op.block.k, op.block.v, keys(), work.first_token, dim);
  }
  TWINRANK_DEVICE void start_streamed_copies(TilePair<kStepTokens>& tiles, Step step,
                                             Index dim) const {
    const HeadView queries = query_head(op.block.sizes, work.sequence, step.head);
    tiles.start_copies(op.block.q, op.dout, {queries, active_queries(op.block)}, step.token, dim);
  }

  TWINRANK_DEVICE void accumulate(Step step, const WarpMask& mask, StepWeights& weights,
                                  TilePair<kStepTokens>& queries) {
    // Here the queries are columns. Each lane loads one query's statistics, and shuffles pass them
    // to the lanes that hold that column.
    const QueryStatistics fetched = statistics_of(op, work, step.head, step.token + lane_index());
    weights.compute_p_and_ds(mask, op.block.scale, [&](int fragment, int i) {
      const int query = (fragment * kFragmentSide) + fragment_column(i);
      return QueryStatistics{__shfl_sync(kAllLanes, fetched.softmax_lse, query),
                             __shfl_sync(kAllLanes, fetched.delta, query)};
    });
    const Index dims = op.block.sizes.head_dim - work.first_dim;
    unrolled_for<kStepFragments>([&](int fragment) {
      if (!mask.touches(fragment)) return;
      add_weighted<Format>(dv, weights.p[fragment], queries.dout_or_v, fragment, dims);
      add_weighted<Format>(dk, weights.ds[fragment], queries.q_or_k, fragment, dims);
    });
  }

  const AttentionBackward& op;
  BlockWork work;
  /// The query heads [first_head, end_head) that share this block's key and value head.
  Index first_head, end_head;
  SliceAccumulators dk{}, dv{};
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    dk_dv_kernel_on_tensor_cores(Tiling tiling, AttentionBackward op) {
  const BlockWork work = work_of_block(tiling, blockIdx.x);
  const Index group_size = query_heads_per_kv_head(op.block);
  KeyOwner<Format> owner{op, work, work.head * group_size, (work.head + 1) * group_size};
  main_loop<Format>(owner, op.block.sizes.head_dim);
  store_accumulators(op.dk, nullptr, owner.dk, owner.keys(), work);
  store_accumulators(op.dv, nullptr, owner.dv, owner.keys(), work);
}

template <typename Format>
void launch_backward(LaunchContext& context, const AttentionBackward& op) {
  const auto launch_for = [&](auto kernel, Index tokens, Index heads) {
    const Tiling tiling = tensor_core_tiling(op.block.sizes, tokens, heads);
    launch(context, kernel, grid_of_tiles(context, tiling.blocks()), kBlockThreads,
           sizeof(BackwardTiles), tiling, op);
  };
  launch_for(dq_kernel_on_tensor_cores<Format>, op.block.sizes.queries, op.block.sizes.heads);
  launch_for(dk_dv_kernel_on_tensor_cores<Format>, op.block.keys, op.block.kv_heads);
}

}  // namespace

void attend_backward_on_tensor_cores(LaunchContext& context, const AttentionBackward& operands) {
  visit_mma_format(operands.block.q.dtype,
                   [&]<typename Format>(Format) { launch_backward<Format>(context, operands); });
}

}  // namespace twinrank::cuda::kernels
