#pragma once

// Where attention's heads lie, and how a launch shares their tokens out among its blocks.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

/// One head of one sequence, within a tensor of [batch, tokens, heads, head_dim].
struct Head {
  TWINRANK_DEVICE Index element(Index token, Index d) const {
    return start + (token * rederived(stride)) + d;
  }

  Index start, stride, tokens, head_dim;
};

TWINRANK_DEVICE Head query_head(const AttentionSizes& sizes, Index sequence, Index head) {
  return {((sequence * sizes.queries * sizes.heads) + head) * sizes.head_dim,
          sizes.heads * sizes.head_dim, sizes.queries, sizes.head_dim};
}

TWINRANK_DEVICE Head key_head(const AttentionBlock& block, Index sequence, Index kv_head) {
  return query_head({0, block.keys, block.kv_heads, block.sizes.head_dim}, sequence, kv_head);
}

TWINRANK_DEVICE Index heads_a_kv_head(const AttentionBlock& block) {
  return block.sizes.heads / block.kv_heads;
}

TWINRANK_DEVICE Index statistic_index(const AttentionSizes& sizes, Index sequence, Index head,
                                      Index query) {
  return (((sequence * sizes.heads) + head) * sizes.queries) + query;
}

/// How the tokens that blocks own are cut up, and their dimensions into bands.
struct Tiling {
  /// A head with no dimensions still has statistics, and so one band.
  static Tiling of(const AttentionSizes& sizes, Index tokens, Index heads, Extent tile) {
    return {sizes.batch,
            heads,
            divide_up(tokens, tile.rows),
            most(divide_up(sizes.head_dim, tile.columns), 1),
            tile.rows,
            tile.columns};
  }

  Index blocks() const { return batch * heads * tiles * bands; }

  Index batch, heads, tiles, bands, own_tokens, band_dims;
};

/// A block's share of the work.
struct Share {
  Index sequence, head, first_token, first_dim;
};

TWINRANK_DEVICE Share share_of(const Tiling& tiling, Index block) {
  const Index tile = block / tiling.bands;
  const Index head = tile / tiling.tiles;
  return {head / tiling.heads, head % tiling.heads, tile % tiling.tiles * tiling.own_tokens,
          block % tiling.bands * tiling.band_dims};
}

/// Under a causal mask the last queries have the most to do, so they start first.
TWINRANK_DEVICE Share share_of_queries(const Tiling& tiling) {
  return share_of(tiling, gridDim.x - 1 - blockIdx.x);
}

}  // namespace twinrank::cuda::kernels
