#pragma once

// The code that the attention kernels on CUDA cores share. They follow the `portable` arithmetic:
// IEEE float32 operations in the fixed order of docs/arithmetic.md.
//
// As in FlashAttention, the scores never reach global memory. A block owns 64 tokens of one head,
// which are the rows of its score tile, and loops over the columns in tiles of 128. Rows are
// queries and columns are keys, except in the dK/dV kernel, which swaps them. Each iteration runs a
// GEMM for the scores, writes one weight for each score (P or dS) to shared memory, and runs a
// second GEMM of those weights with the columns' vectors.
//
// A block's output is a slice of at most 128 dimensions of the head. A wider head takes several
// blocks, each of which recomputes the scores.

#include "kernels/attention_layout.cuh"
#include "kernels/simt_tile.cuh"

namespace twinrank::cuda::kernels {

constexpr int kBlockM = 64;
/// docs/arithmetic.md fixes this size, because the online softmax rescales once for each tile of
/// keys.
constexpr int kBlockN = portable::kAttentionBlock;
/// Each kernel is built for two slice widths. The narrow one halves the second GEMM for a head_dim
/// of 64 or less.
constexpr int kNarrowSlice = 64;
constexpr int kWideSlice = 128;

using Scores = ThreadTile<kBlockM, kBlockN>;
constexpr int kThreadRows = Scores::kRows;

/// One value for each of a thread's 4 rows.
template <typename T>
using PerRow = std::array<T, kThreadRows>;

struct SharedStorage {
  DoubleBuffer<kBlockM, kBlockN> buffers;
  /// P or dS, indexed [column][row], which is the layout of an A operand's K-tile.
  std::array<SharedRow<kBlockM>, kBlockN> weights;
};

TWINRANK_DEVICE SharedStorage& shared_storage() { return dynamic_shared_memory<SharedStorage>(); }

/// A head's tokens from `first` on, as an operand of a GEMM whose K is head_dim, such as Q K^T.
TWINRANK_DEVICE OperandView score_operand(TypedPointer x, const HeadView& head, Index first) {
  return {offset_by(x, head.element(first, 0)), prevent_hoisting(head.stride),
          prevent_hoisting(head.tokens) - first, head.head_dim};
}

/// `count` tokens from `first` on, as the B operand of a GEMM whose K is tokens, such as P V.
TWINRANK_DEVICE OperandView value_operand(TypedPointer x, const HeadView& head, Index first,
                                          int count, Index first_dim) {
  return {offset_by(x, head.element(first, first_dim)), prevent_hoisting(head.stride),
          head.head_dim - first_dim, count};
}

inline Tiling tiling_of(const AttentionSizes& sizes, Index tokens, Index heads) {
  return Tiling::of(sizes, tokens, heads,
                    {kBlockM, sizes.head_dim <= kNarrowSlice ? kNarrowSlice : kWideSlice});
}

/// The columns [first, end) of the score tile that the mask leaves to one row.
struct ColumnRange {
  TWINRANK_DEVICE bool any() const { return first < end; }
  TWINRANK_DEVICE bool has(int column) const { return column >= first && column < end; }

  int first, end;
};

/// The query sees the keys from 0 up to, but not including, the result.
TWINRANK_DEVICE Index visible_keys_end(const AttentionBlock& block, Index query) {
  if (query < block.first_query || query >= block.sizes.queries) return 0;
  return block.causal ? min_index(query + 1, block.key_limit) : block.key_limit;
}

/// The same for the block's last query, which sees the most keys.
TWINRANK_DEVICE Index visible_keys_end(const AttentionBlock& block, const BlockWork& work) {
  return visible_keys_end(block, min_index(work.first_token + kBlockM, block.sizes.queries) - 1);
}

/// A token's column in the tile that starts at `tile_start`, clamped to [0, kBlockN].
TWINRANK_DEVICE int clamp_to_tile(Index token, Index tile_start) {
  return static_cast<int>(max_index(min_index(token - tile_start, kBlockN), 0));
}

/// For rows that are queries: the unmasked columns in the tile of keys that starts at `first_key`.
TWINRANK_DEVICE PerRow<ColumnRange> unmasked_keys(const AttentionBlock& block,
                                                  const BlockWork& work, Index first_key) {
  PerRow<ColumnRange> unmasked{};
  unrolled_for<kThreadRows>([&](int i) {
    unmasked[i] = {
        0, clamp_to_tile(visible_keys_end(block, work.first_token + tile_row(i)), first_key)};
  });
  return unmasked;
}

/// The first GEMM: the dot product of each row's vector with each column's vector, such as Q K^T.
TWINRANK_DEVICE Scores dot_products(const OperandView& rows, const OperandView& columns) {
  Scores products;
  gemm_main_loop<Major::k, Major::k>(products, rows, columns, shared_storage().buffers);
  return products;
}

/// The weight at this thread's row `i` and column `j`.
TWINRANK_DEVICE float& weight_of(int i, int j) {
  return shared_storage().weights[tile_column(j)].values[tile_row(i)];
}

/// Sets each unmasked weight to `weigh(i, j, value)`, and each masked weight to 0.
template <typename Weigh>
TWINRANK_DEVICE void set_weights(Scores& values, const PerRow<ColumnRange>& unmasked,
                                 const Weigh& weigh) {
  values.for_each([&](int i, int j, float value) {
    weight_of(i, j) = unmasked[i].has(tile_column(j)) ? weigh(i, j, value) : 0.0F;
  });
}

/// The second GEMM: weights x vectors. Each output element is one *chain*: sequential FMAs from +0,
/// over the row's unmasked columns in ascending order. The first barrier makes all threads' weights
/// visible.
template <int kSliceDims>
TWINRANK_DEVICE ThreadTile<kBlockM, kSliceDims> weighted_chains(
    const OperandView& vectors, const PerRow<ColumnRange>& unmasked) {
  SharedStorage& memory = shared_storage();
  const auto count = static_cast<int>(vectors.k_size);
  KTileLoader<kSliceDims, Major::mn, OperandRole::b> loader(vectors);
  loader.prefetch(0);
  __syncthreads();
  ThreadTile<kBlockM, kSliceDims> chains;
  for (int first = 0, buffer = 0; first < count; first += kTileK, buffer ^= 1) {
    auto& k_tile = memory.buffers.b[buffer];
    loader.store_to(k_tile);
    __syncthreads();
    loader.prefetch(first + kTileK);
    // A masked weight of 0 times an infinite value would give NaN, so masked products must be
    // skipped. Only a K-tile that the mask cuts through pays for a test at each k.
    const auto last = static_cast<int>(min_index(first + kTileK, count) - 1);
    bool all_unmasked = true;
    bool any_unmasked = false;
    unrolled_for<kThreadRows>([&](int i) {
      all_unmasked &= unmasked[i].has(first) && unmasked[i].has(last);
      any_unmasked |= unmasked[i].first <= last && unmasked[i].end > first;
    });
    if (all_unmasked) {
      multiply_k_tile(chains, &memory.weights[first], k_tile, [](int, int) { return true; });
    } else if (any_unmasked) {
      multiply_k_tile(chains, &memory.weights[first], k_tile,
                      [&](int i, int k) { return unmasked[i].has(first + k); });
    }
  }
  return chains;
}

/// Calls `body(value, index in the tensor)` for the thread's in-bounds values.
template <typename Values, typename Body>
TWINRANK_DEVICE void for_each_in_bounds(Values& values, const HeadView& head, const BlockWork& work,
                                        const Body& body) {
  unrolled_for<Values::kRows>([&](int i) {
    const Index token = work.first_token + tile_row(i);
    if (token >= head.tokens) return;
    unrolled_for<Values::kColumns>([&](int j) {
      const Index d = work.first_dim + tile_column(j);
      if (d < head.head_dim) body(values.values[i][j], head.element(token, d));
    });
  });
}

/// Loads the thread's part of the block's output tile from `x`, or gives zeros if `x` is null.
template <int kSliceDims>
TWINRANK_DEVICE ThreadTile<kBlockM, kSliceDims> load_tile(const float* x, const HeadView& head,
                                                          const BlockWork& work) {
  ThreadTile<kBlockM, kSliceDims> values;
  if (x != nullptr)
    for_each_in_bounds(values, head, work, [&](float& value, Index i) { value = x[i]; });
  return values;
}

template <typename Values>
TWINRANK_DEVICE void store_tile(float* out, Values& values, const HeadView& head,
                                const BlockWork& work) {
  for_each_in_bounds(values, head, work, [&](float value, Index i) { store(out, i, value); });
}

/// Launches the build of a kernel that matches the tiling's slice width.
template <typename... Arguments>
void launch_tiled(LaunchContext& context, const Tiling& tiling,
                  void (*narrow)(Tiling, Arguments...), void (*wide)(Tiling, Arguments...),
                  const Arguments&... arguments) {
  launch(context, tiling.slice_dims == kNarrowSlice ? narrow : wide,
         grid_of_tiles(context, tiling.blocks()), kBlockThreads, sizeof(SharedStorage), tiling,
         arguments...);
}

}  // namespace twinrank::cuda::kernels
