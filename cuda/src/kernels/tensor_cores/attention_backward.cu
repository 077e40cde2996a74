// The attention backward pass on tensor cores. ../attention_backward.cu has the formulas, and this
// file has the same two kernels: one owns 128 queries and computes dQ, and the other owns 128 keys
// and computes dK and dV. One warp owns each sum, so no atomics are needed.
//
// A block keeps its own tokens' two tensors in shared memory: Q and dO, or K and V. The other two
// tensors stream through in steps of 32 tokens, double-buffered, so that the next step loads while
// the current step is multiplied. `BackwardLoop` serves both kernels, and its `Owner` supplies the
// parts that differ.
//
// A *slice* is up to 128 dimensions of a head, and a block computes the gradients of one slice. A
// *fragment* is a 16 x 16 matrix in a warp's registers, with 8 values in each lane.

#include "kernels/tensor_cores/attention.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kStepTokens = 32;
constexpr int kStepFragments = kStepTokens / kFragmentSide;

using StepMask = WarpMask<kStepTokens>;

/// The two GEMMs that recompute the scores, whose operands have different widths: Q K^T, and
/// dO V^T.
enum class Product : std::uint8_t { q_k, dout_v };

TWINRANK_DEVICE Index width_of(const AttentionBackward& op, Product product) {
  return product == Product::q_k ? op.block.sizes.head_dim : op.block.value_dim;
}

TWINRANK_DEVICE ActiveHead query_side(const AttentionBackward& op, Product product, Index sequence,
                                      Index head) {
  return ActiveHead::of_queries(op.block, width_of(op, product), sequence, head);
}
TWINRANK_DEVICE ActiveHead key_side(const AttentionBackward& op, Product product, Index sequence,
                                    Index kv_head) {
  return ActiveHead::of_keys(op.block, width_of(op, product), sequence, kv_head);
}
TWINRANK_DEVICE TypedPointer q_or_dout(const AttentionBackward& op, Product product) {
  return product == Product::q_k ? op.block.q : op.dout;
}
TWINRANK_DEVICE TypedPointer k_or_v(const AttentionBackward& op, Product product) {
  return product == Product::q_k ? op.block.k : op.block.v;
}

/// One slice of one product's operands. In shared memory, the two products' slices alternate.
struct ProductTiles {
  TokenTile<kTileTokens> own;
  std::array<TokenTile<kStepTokens>, 2> streamed;
};

constexpr std::size_t kOneSlotBytes = shared_bytes_for<ProductTiles>(2);
static_assert(kOneSlotBytes <= kGuaranteedSharedBytes);

/// The shared memory in which all slices are resident. A last slice of Q K^T needs no room for
/// dO V^T after it, which is what lets heads of 192 and 128 fit on an A100.
std::size_t resident_bytes(const AttentionBlock& block) {
  return shared_bytes_for<ProductTiles>(
      max_index((2 * divide_up(block.sizes.head_dim, kSliceWidth)) - 1,
                2 * divide_up(block.value_dim, kSliceWidth)));
}

TWINRANK_DEVICE ProductTiles& tiles_of(Product product, unsigned slot) {
  return shared_tiles<ProductTiles>((2 * slot) + static_cast<unsigned>(product));
}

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
  TWINRANK_DEVICE void compute_p_and_ds(const StepMask& mask, const ScoreFunction& function,
                                        const Statistics& statistics) {
    visit_score_function(function, [&](const auto& score_of) {
      unrolled_for<kStepFragments * 8>([&](int n) {
        float& probability = p[n / 8][n % 8];
        float& gradient = ds[n / 8][n % 8];
        const QueryStatistics query = statistics(n / 8, n % 8);
        const Score score = score_of(probability);
        probability = portable::exp(score.value - query.softmax_lse);
        gradient = probability * (gradient - query.delta) * function.scale * score.slope;
      });
    });
    mask.for_each_masked([&](int fragment, int i) { p[fragment][i] = ds[fragment][i] = 0; });
  }

  std::array<AccumulatorFragment, kStepFragments> p{}, ds{};
};

/// Runs the main loop for an `Owner`, and moves the operands through shared memory.
template <typename Format, typename Owner>
class BackwardLoop {
 public:
  TWINRANK_DEVICE BackwardLoop(Owner& owner, bool is_resident)
      : owner_(owner), is_resident_(is_resident) {}

  /// For each step, computes Q K^T and dO V^T over all slices of the head, and then lets the owner
  /// accumulate its gradients.
  TWINRANK_DEVICE void run() {
    Step step = owner_.first_step();
    if (is_resident_) prefetch(step, 0, /*with_own=*/true);
#pragma unroll 1
    for (unsigned current = 0; owner_.has_step(step); step = owner_.next_step(step), current ^= 1) {
      const StepMask mask(step.token);
      StepWeights weights;
#pragma unroll 1
      for (Index dim = 0; dim == 0 || dim < end_dim(); dim += kSliceWidth) {
        const unsigned buffer = wait_for_slice(step, current, dim);
        // A fully masked warp skips the mmas, but must still copy tiles and join the barriers.
        if (!mask.needs_any()) continue;
        add_product(weights.p, Product::q_k, buffer, dim);
        add_product(weights.ds, Product::dout_v, buffer, dim);
      }
      if (!mask.needs_any()) continue;
      owner_.compute_p_and_ds(step, mask, weights);
      owner_.accumulate(weights,
                        [&](SliceAccumulators& sums, const auto& factors, Product product) {
                          add_gradients(sums, factors, product, mask, current);
                        });
    }
  }

 private:
  using StepFragments = std::array<AccumulatorFragment, kStepFragments>;

  TWINRANK_DEVICE Index end_dim() const {
    return max_index(width_of(owner_.op, Product::q_k), width_of(owner_.op, Product::dout_v));
  }
  TWINRANK_DEVICE ProductTiles& tiles(Product product, Index dim) const {
    return tiles_of(product, slice_slot(dim, is_resident_));
  }

  /// Starts loading a step's tiles, for the slice that starts at `dim`, into streamed buffer
  /// `buffer`. `with_own` also loads that slice of the block's own tokens.
  TWINRANK_DEVICE void start_copies(Step step, unsigned buffer, Index dim, bool with_own) const {
    unrolled_for<2>([&](int index) {
      const auto product = static_cast<Product>(index);
      if (dim >= width_of(owner_.op, product)) return;
      if (with_own) tiles(product, dim).own.start_copy(owner_.own_tile(product, dim));
      tiles(product, dim).streamed[buffer].start_copy(owner_.streamed_tile(product, step, dim));
    });
    commit_copies();
  }

  /// For resident slices: starts loading all of them, unless `step` is past the last one.
  TWINRANK_DEVICE void prefetch(Step step, unsigned buffer, bool with_own) const {
    if (!owner_.has_step(step)) return;
#pragma unroll 1
    for (Index dim = 0; dim < end_dim(); dim += kSliceWidth) {
      start_copies(step, buffer, dim, with_own);
    }
  }

  /// Waits for a step's tiles of the slice that starts at `dim`, and returns the buffer that holds
  /// them.
  ///
  /// Resident slices use buffer `current`, and prefetch the next step into the other buffer. Other
  /// slices cannot prefetch: buffer `current` holds the block's output slice for the second GEMMs,
  /// and each slice in turn passes through the other buffer for the scores.
  TWINRANK_DEVICE unsigned wait_for_slice(Step step, unsigned current, Index dim) const {
    if (!is_resident_) {
      __syncthreads();
      start_copies(step, current ^ 1, dim, /*with_own=*/true);
      if (dim == 0) start_copies(step, current, owner_.work.first_dim, /*with_own=*/false);
      wait_for_copies();
      return current ^ 1;
    }
    if (dim == 0) {
      wait_for_copies();
      prefetch(owner_.next_step(step), current ^ 1, /*with_own=*/false);
    }
    return current;
  }

  /// scores += one slice's part of `product`.
  TWINRANK_DEVICE void add_product(StepFragments& scores, Product product, unsigned buffer,
                                   Index dim) const {
    ProductTiles& operands = tiles(product, dim);
    add_scores<Format>(scores, operands.own, operands.streamed[buffer],
                       width_of(owner_.op, product) - dim);
  }

  /// sums += weights x the block's slice of the streamed operand of `product`.
  TWINRANK_DEVICE void add_gradients(SliceAccumulators& sums, const StepFragments& weights,
                                     Product product, const StepMask& mask, unsigned buffer) const {
    const Index dims = width_of(owner_.op, product) - owner_.work.first_dim;
    // If K and V differ in width, the last slices hold only one of dK and dV.
    if (dims <= 0) return;
    auto& vectors = tiles(product, owner_.work.first_dim).streamed[buffer];
    unrolled_for<kStepFragments>([&](int fragment) {
      if (mask.needs(fragment))
        add_weighted<Format>(sums, weights[fragment], vectors, fragment, dims);
    });
  }

  Owner& owner_;
  bool is_resident_;
};

/// The first streamed token, and the end of those that the block needs.
TWINRANK_DEVICE Index first_streamed_token() {
  return tile_start_of<kStepTokens>(block_mask().of_block.first);
}
TWINRANK_DEVICE Index end_of_streamed_tokens() { return block_mask().of_block.end; }

/// The dQ kernel's part of the main loop, which streams the visible keys in ascending order.
struct QueryOwner {
  static TWINRANK_DEVICE Step first_step() { return {first_streamed_token(), 0}; }
  static TWINRANK_DEVICE Step next_step(Step step) { return {step.token + kStepTokens, 0}; }
  static TWINRANK_DEVICE bool has_step(Step step) { return step.token < end_of_streamed_tokens(); }

  TWINRANK_DEVICE ActiveHead own_head(Product product) const {
    return query_side(op, product, work.sequence, work.head);
  }
  TWINRANK_DEVICE GlobalTile own_tile(Product product, Index dim) const {
    return own_head(product).global_tile(q_or_dout(op, product), work.first_token, dim);
  }
  TWINRANK_DEVICE GlobalTile streamed_tile(Product product, Step step, Index dim) const {
    return key_side(op, product, work.sequence, kv_head)
        .global_tile(k_or_v(op, product), step.token, dim);
  }

  TWINRANK_DEVICE void compute_p_and_ds(Step /*step*/, const StepMask& mask,
                                        StepWeights& weights) const {
    weights.compute_p_and_ds(mask, op.block.scores,
                             [&](int, int i) { return rows[row_half_of(i)]; });
  }
  /// `add(sums, weights, product)` adds weights x the streamed operand of that product.
  template <typename Add>
  TWINRANK_DEVICE void accumulate(const StepWeights& weights, const Add& add) {
    add(dq, weights.ds, Product::q_k);
  }

  const AttentionBackward& op;
  BlockWork work;
  Index kv_head;
  /// The statistics of the two queries whose rows this lane holds.
  std::array<QueryStatistics, 2> rows{};
  SliceAccumulators dq{};
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    dq_kernel_on_tensor_cores(Tiling tiling, bool is_resident, AttentionBackward op) {
  const BlockWork work = work_of_query_block(tiling);
  block_mask().find_ranges<Rows::queries>(op.block.mask, work.first_token);
  QueryOwner owner{op, work, work.head / query_heads_per_kv_head(op.block)};
  unrolled_for<2>([&](int half) {
    owner.rows[half] =
        statistics_of(op, work, work.head, first_token_of_warp(work) + row_of_half(half));
  });
  owner.dq = load_accumulators(op.dq_before, owner.own_head(Product::q_k), work);
  BackwardLoop<Format, QueryOwner>(owner, is_resident).run();
  store_accumulators(op.dq, op.dq_before, owner.dq, owner.own_head(Product::q_k), work);
}

/// The dK/dV kernel's part of the main loop, which streams the queries of each head in the GQA
/// group.
struct KeyOwner {
  TWINRANK_DEVICE Step first_step() const { return {first_streamed_token(), first_head}; }
  /// docs/arithmetic.md fixes the order: one tile of 128 queries for each head of the group in
  /// turn, and then the next tile.
  TWINRANK_DEVICE Step next_step(Step step) const {
    const Index next = step.token + kStepTokens;
    if (next % kTileTokens != 0 && next < end_of_streamed_tokens()) return {next, step.head};
    const Index tile_start = tile_start_of<kTileTokens>(step.token);
    if (step.head + 1 == end_head) return {tile_start + kTileTokens, first_head};
    return {max_index(tile_start, first_streamed_token()), step.head + 1};
  }
  TWINRANK_DEVICE bool has_step(Step step) const {
    return step.token < end_of_streamed_tokens() && step.head < end_head;
  }

  TWINRANK_DEVICE ActiveHead own_head(Product product) const {
    return key_side(op, product, work.sequence, work.head);
  }
  TWINRANK_DEVICE GlobalTile own_tile(Product product, Index dim) const {
    return own_head(product).global_tile(k_or_v(op, product), work.first_token, dim);
  }
  TWINRANK_DEVICE GlobalTile streamed_tile(Product product, Step step, Index dim) const {
    return query_side(op, product, work.sequence, step.head)
        .global_tile(q_or_dout(op, product), step.token, dim);
  }

  TWINRANK_DEVICE void compute_p_and_ds(Step step, const StepMask& mask,
                                        StepWeights& weights) const {
    // Here the queries are columns. Each lane loads one query's statistics, and shuffles pass them
    // to the lanes that hold that column.
    const QueryStatistics fetched = statistics_of(op, work, step.head, step.token + lane_index());
    weights.compute_p_and_ds(mask, op.block.scores, [&](int fragment, int i) {
      const int query = (fragment * kFragmentSide) + fragment_column(i);
      return QueryStatistics{__shfl_sync(kAllLanes, fetched.softmax_lse, query),
                             __shfl_sync(kAllLanes, fetched.delta, query)};
    });
  }
  template <typename Add>
  TWINRANK_DEVICE void accumulate(const StepWeights& weights, const Add& add) {
    add(dv, weights.p, Product::dout_v);
    add(dk, weights.ds, Product::q_k);
  }

  const AttentionBackward& op;
  BlockWork work;
  /// The query heads [first_head, end_head) that share this block's key and value head.
  Index first_head, end_head;
  SliceAccumulators dk{}, dv{};
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    dk_dv_kernel_on_tensor_cores(Tiling tiling, bool is_resident, AttentionBackward op) {
  const BlockWork work = work_of_block(tiling, blockIdx.x);
  block_mask().find_ranges<Rows::keys>(op.block.mask, work.first_token);
  const Index group_size = query_heads_per_kv_head(op.block);
  KeyOwner owner{op, work, work.head * group_size, (work.head + 1) * group_size};
  BackwardLoop<Format, KeyOwner>(owner, is_resident).run();
  store_accumulators(op.dk, nullptr, owner.dk, owner.own_head(Product::q_k), work);
  store_accumulators(op.dv, nullptr, owner.dv, owner.own_head(Product::dout_v), work);
}

template <typename Format>
void launch_backward(LaunchContext& context, const AttentionBackward& op) {
  const bool is_resident = fits_in_shared_memory(context, resident_bytes(op.block));
  const auto launch_for = [&](auto kernel, const AttentionSizes& result) {
    const Tiling tiling = tensor_core_tiling(result);
    launch(context, kernel, grid_of_tiles(context, tiling.blocks()), kBlockThreads,
           is_resident ? resident_bytes(op.block) : kOneSlotBytes, tiling, is_resident, op);
  };
  launch_for(dq_kernel_on_tensor_cores<Format>, op.block.sizes);
  launch_for(dk_dv_kernel_on_tensor_cores<Format>, dk_dv_sizes(op.block));
}

}  // namespace

void attend_backward_on_tensor_cores(LaunchContext& context, const AttentionBackward& operands) {
  visit_mma_format(operands.block.q.dtype,
                   [&]<typename Format>(Format) { launch_backward<Format>(context, operands); });
}

}  // namespace twinrank::cuda::kernels
