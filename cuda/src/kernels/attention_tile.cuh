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
// The loop visits only the tiles that the mask leaves to the block's rows: see attention_mask.cuh.
//
// A block's output is a slice of at most 128 dimensions of the head. A wider head takes several
// blocks, each of which recomputes the scores.

#include "kernels/attention_layout.cuh"
#include "kernels/attention_mask.cuh"
#include "kernels/attention_scores.cuh"
#include "kernels/simt_tile.cuh"

namespace twinrank::cuda::kernels {

constexpr int kBlockM = 64;
/// docs/arithmetic.md fixes this size, because the online softmax rescales once for each tile of
/// keys.
constexpr int kBlockN = portable::kAttentionBlock;
/// Each kernel is built for two slice widths. The narrow one halves the second GEMM for a head
/// width of 64 or less.
constexpr int kNarrowSlice = 64;
constexpr int kWideSlice = 128;

using Scores = ThreadTile<kBlockM, kBlockN>;
constexpr int kThreadRows = Scores::kRows;

/// One value for each of a thread's 4 rows.
template <typename T>
using PerRow = std::array<T, kThreadRows>;

struct SharedStorage {
  BlockMask<kBlockM> mask;
  DoubleBuffer<kBlockM, kBlockN> buffers;
  /// P or dS, indexed [column][row], which is the layout of an A operand's K-tile.
  std::array<SharedRow<kBlockM>, kBlockN> weights;
};

TWINRANK_DEVICE SharedStorage& shared_storage() { return dynamic_shared_memory<SharedStorage>(); }

/// A head's tokens from `first` on, as an operand of a GEMM whose K is the width, such as Q K^T.
TWINRANK_DEVICE OperandView score_operand(TypedPointer x, const HeadView& head, Index first) {
  return {offset_by(x, head.element(first, 0)), prevent_hoisting(head.stride),
          prevent_hoisting(head.tokens) - first, head.width};
}

/// `count` tokens from `first` on, as the B operand of a GEMM whose K is tokens, such as P V.
TWINRANK_DEVICE OperandView value_operand(TypedPointer x, const HeadView& head, Index first,
                                          int count, Index first_dim) {
  return {offset_by(x, head.element(first, first_dim)), prevent_hoisting(head.stride),
          head.width - first_dim, count};
}

inline Tiling tiling_of(const AttentionSizes& result) {
  return Tiling::of(result, {kBlockM, result.head_dim <= kNarrowSlice ? kNarrowSlice : kWideSlice});
}

/// The mask within one tile of columns.
struct TileMask {
  static TWINRANK_DEVICE TileMask at(Index tile_start) {
    const auto& mask = shared_storage().mask;
    TileMask tile{ColumnRange::of(mask.of_block, tile_start, kBlockN), {}};
    unrolled_for<kThreadRows>([&](int i) {
      tile.of_row[i] = ColumnRange::of(mask.of_row[tile_row(i)], tile_start, kBlockN);
    });
    return tile;
  }

  /// Whether all of this thread's rows have all of the `count` columns from `from` on.
  TWINRANK_DEVICE bool covers(int from, int count) const {
    bool all = true;
    unrolled_for<kThreadRows>([&](int i) { all &= of_row[i].covers(from, count); });
    return all;
  }
  /// Whether any of this thread's rows has any of them.
  TWINRANK_DEVICE bool touches(int from, int count) const {
    bool any = false;
    unrolled_for<kThreadRows>([&](int i) { any |= of_row[i].touches(from, count); });
    return any;
  }

  ColumnRange of_block;
  PerRow<ColumnRange> of_row;
};

/// Calls `body(the tile's first token)` for each tile of columns that the block needs, in ascending
/// order. All threads of the block must call this function.
template <Rows kOwned, typename Body>
TWINRANK_DEVICE void for_each_unmasked_tile(const internal::Mask& mask, const BlockWork& work,
                                            const Body& body) {
  auto& ranges = shared_storage().mask;
  ranges.find_ranges<kOwned>(mask, work.first_token);
  if (ranges.of_block.empty()) return;
  for (Index tile = tile_start_of<kBlockN>(ranges.of_block.first); tile < ranges.of_block.end;
       tile += kBlockN) {
    body(tile);
  }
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

/// The second GEMM: weights x vectors, where `vectors` ends with the block's unmasked columns. Each
/// output element is one *chain*: sequential FMAs from +0, over the row's unmasked columns in
/// ascending order. A masked weight may hold anything. The first barrier makes all threads' weights
/// visible.
template <int kSliceDims>
TWINRANK_DEVICE ThreadTile<kBlockM, kSliceDims> weighted_chains(const OperandView& vectors,
                                                                const TileMask& mask) {
  SharedStorage& memory = shared_storage();
  auto first = static_cast<int>(tile_start_of<kTileK>(mask.of_block.first));
  KTileLoader<kSliceDims, Major::mn, OperandRole::b> loader(vectors);
  loader.prefetch(first);
  __syncthreads();
  ThreadTile<kBlockM, kSliceDims> chains;
  for (int buffer = 0; first < mask.of_block.end; first += kTileK, buffer ^= 1) {
    auto& k_tile = memory.buffers.b[buffer];
    loader.store_to(k_tile);
    __syncthreads();
    loader.prefetch(first + kTileK);
    // Even a weight of 0 times an infinite value would give NaN, so masked products must be
    // skipped. Only a K-tile that the mask cuts through pays for a test at each k.
    if (mask.covers(first, kTileK)) {
      multiply_k_tile(chains, &memory.weights[first], k_tile, [](int, int) { return true; });
    } else if (mask.touches(first, kTileK)) {
      multiply_k_tile(chains, &memory.weights[first], k_tile,
                      [&](int i, int k) { return mask.of_row[i].has(first + k); });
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
      if (d < head.width) body(values.values[i][j], head.element(token, d));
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
void launch_tiled(LaunchContext& context, const Tiling& tiling, std::size_t shared_bytes,
                  void (*narrow)(Tiling, Arguments...), void (*wide)(Tiling, Arguments...),
                  const Arguments&... arguments) {
  launch(context, tiling.slice_dims == kNarrowSlice ? narrow : wide,
         grid_of_tiles(context, tiling.blocks()), kBlockThreads, shared_bytes, tiling,
         arguments...);
}

}  // namespace twinrank::cuda::kernels
