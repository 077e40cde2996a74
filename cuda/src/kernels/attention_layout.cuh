#pragma once

// Addressing and work assignment for all attention kernels: where a head lies in memory, and which
// tokens and dimensions each thread block computes. An AttentionBlock is not a thread block: it
// holds the operands of one attention call.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

/// One head of one sequence, within a tensor of [batch, tokens, heads, width]. `start` is the
/// offset of the head's first element, and `stride` the distance between its tokens. The *width* is
/// head_dim for Q and K, and value_dim for V and the output.
struct HeadView {
  static TWINRANK_DEVICE HeadView of(Index tokens, Index heads, Index width, Index sequence,
                                     Index head) {
    return {((sequence * tokens * heads) + head) * width, heads * width, tokens, width};
  }

  TWINRANK_DEVICE Index element(Index token, Index d) const {
    return start + (token * prevent_hoisting(stride)) + d;
  }

  Index start, stride, tokens, width;
};

/// A head of Q or of the output, or of their gradients.
TWINRANK_DEVICE HeadView query_head(const AttentionBlock& block, Index width, Index sequence,
                                    Index head) {
  return HeadView::of(block.sizes.queries, block.sizes.heads, width, sequence, head);
}

/// A head of K or V, or of their gradients.
TWINRANK_DEVICE HeadView key_head(const AttentionBlock& block, Index width, Index sequence,
                                  Index kv_head) {
  return HeadView::of(block.keys, block.kv_heads, width, sequence, kv_head);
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

/// A launch's grid: one block for each sequence, head, tile of tokens, and slice of the result's
/// width. A head has several slices only if it is too wide for one block's registers.
struct Tiling {
  /// `result` is the shape of the tensor to compute, and `tile` is tokens x dimensions. Even with a
  /// width of 0 there is one slice, which writes the row statistics.
  static Tiling of(const AttentionSizes& result, MatrixShape tile) {
    return {result.batch,
            result.heads,
            divide_up(result.queries, tile.rows),
            max_index(divide_up(result.head_dim, tile.columns), 1),
            tile.rows,
            tile.columns};
  }

  Index blocks() const { return batch * heads * tiles * slices; }

  Index batch, heads, tiles, slices, tile_tokens, slice_dims;
};

/// The shape of the forward pass's result.
inline AttentionSizes output_sizes(const AttentionBlock& block) {
  return {block.sizes.batch, block.sizes.queries, block.sizes.heads, block.value_dim};
}

/// A shape that covers both dK and dV, which one kernel computes together.
inline AttentionSizes dk_dv_sizes(const AttentionBlock& block) {
  return {block.sizes.batch, block.keys, block.kv_heads,
          max_index(block.sizes.head_dim, block.value_dim)};
}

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
