#pragma once

// Addressing and work assignment for all attention kernels: where a head lies in memory, and which
// tokens and dimensions each thread block computes. An AttentionBlock is not a thread block: it
// holds the operands of one attention call.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

/// One head of one sequence, within a tensor of [batch, tokens, heads, head_dim]. `start` is the
/// offset of the head's first element, and `stride` the distance between its tokens.
struct HeadView {
  TWINRANK_DEVICE Index element(Index token, Index d) const {
    return start + (token * prevent_hoisting(stride)) + d;
  }

  Index start, stride, tokens, head_dim;
};

TWINRANK_DEVICE HeadView query_head(const AttentionSizes& sizes, Index sequence, Index head) {
  return {((sequence * sizes.queries * sizes.heads) + head) * sizes.head_dim,
          sizes.heads * sizes.head_dim, sizes.queries, sizes.head_dim};
}

/// K and V have the same layout as Q, with their own numbers of tokens and heads. The batch size
/// does not affect an address.
TWINRANK_DEVICE HeadView key_head(const AttentionBlock& block, Index sequence, Index kv_head) {
  return query_head({0, block.keys, block.kv_heads, block.sizes.head_dim}, sequence, kv_head);
}

/// The group size of grouped-query attention (GQA).
TWINRANK_DEVICE Index query_heads_per_kv_head(const AttentionBlock& block) {
  return block.sizes.heads / block.kv_heads;
}

/// A query's index in the row statistics (max, sum, LSE and delta), which are [batch, heads,
/// queries].
TWINRANK_DEVICE Index statistic_index(const AttentionSizes& sizes, Index sequence, Index head,
                                      Index query) {
  return (((sequence * sizes.heads) + head) * sizes.queries) + query;
}

/// A launch's grid: one block for each sequence, head, tile of tokens, and slice of head_dim. A
/// head has several slices only if it is too wide for one block's registers.
struct Tiling {
  /// `tile` is tokens x dimensions. Even with head_dim 0 there is one slice, which writes the row
  /// statistics.
  static Tiling of(const AttentionSizes& sizes, Index tokens, Index heads, MatrixShape tile) {
    return {sizes.batch,
            heads,
            divide_up(tokens, tile.rows),
            max_index(divide_up(sizes.head_dim, tile.columns), 1),
            tile.rows,
            tile.columns};
  }

  Index blocks() const { return batch * heads * tiles * slices; }

  Index batch, heads, tiles, slices, tile_tokens, slice_dims;
};

/// The part of the output that one thread block computes.
struct BlockWork {
  Index sequence, head, first_token, first_dim;
};

/// Splits a block's index. The slice varies fastest, then the tile, the head and the sequence.
TWINRANK_DEVICE BlockWork work_of_block(const Tiling& tiling, Index block) {
  const Index tile = block / tiling.slices;
  const Index head = tile / tiling.tiles;
  return {head / tiling.heads, head % tiling.heads, tile % tiling.tiles * tiling.tile_tokens,
          block % tiling.slices * tiling.slice_dims};
}

/// Takes the blocks in reverse order. Under a causal mask the last queries have the most keys, and
/// starting them first shortens the tail of the launch.
TWINRANK_DEVICE BlockWork work_of_query_block(const Tiling& tiling) {
  return work_of_block(tiling, gridDim.x - 1 - blockIdx.x);
}

}  // namespace twinrank::cuda::kernels
