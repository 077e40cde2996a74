#pragma once

// What the attention kernels share. A block owns 64 tokens of one head, its *rows*, and a band of
// their dimensions. It meets the other side's tokens a block of 128 at a time: it scores them, puts
// a weight for each pair in shared memory, and sums the other side's vectors by those weights. So
// scores never reach global memory. A head wider than one band is scored again for each.

#include "kernels/attention_heads.cuh"
#include "kernels/tile.cuh"

namespace twinrank::cuda::kernels {

constexpr int kOwnTokens = 64;
constexpr int kOtherTokens = portable::kAttentionBlock;
constexpr int kNarrowBand = 64;
constexpr int kWideBand = 128;

using Scores = Patch<kOwnTokens, kOtherTokens>;
constexpr int kThreadRows = Scores::kRows;

template <typename T>
using ForRows = std::array<T, kThreadRows>;

struct AttentionMemory {
  SlabBuffers<kOwnTokens, kOtherTokens> buffers;
  /// [other token, row]
  std::array<Line<kOwnTokens>, kOtherTokens> weights;
};

TWINRANK_DEVICE AttentionMemory& attention_memory() {
  return dynamic_shared_memory<AttentionMemory>();
}

/// A head's tokens from `first` on, as vectors to take dot products of.
TWINRANK_DEVICE Panel vectors_of(Typed x, const Head& head, Index first) {
  return {from(x, head.element(first, 0)), rederived(head.stride), rederived(head.tokens) - first,
          head.head_dim};
}

/// `count` tokens from `first` on, as the terms of a weighted sum over a band of dimensions.
TWINRANK_DEVICE Panel terms_of(Typed x, const Head& head, Index first, int count, Index first_dim) {
  return {from(x, head.element(first, first_dim)), rederived(head.stride),
          head.head_dim - first_dim, count};
}

inline Tiling tiling_of(const AttentionSizes& sizes, Index tokens, Index heads) {
  return Tiling::of(sizes, tokens, heads,
                    {kOwnTokens, sizes.head_dim <= kNarrowBand ? kNarrowBand : kWideBand});
}

/// Which of a block of the other side's tokens a row is paired with.
struct Pairs {
  TWINRANK_DEVICE bool any() const { return first < end; }
  TWINRANK_DEVICE bool has(int other) const { return other >= first && other < end; }

  int first, end;
};

/// A query sees the keys from 0 up to this.
TWINRANK_DEVICE Index keys_seen(const AttentionBlock& block, Index query) {
  if (query < block.first_query || query >= block.sizes.queries) return 0;
  return block.causal ? least(query + 1, block.key_limit) : block.key_limit;
}

/// The most that any query of the share sees.
TWINRANK_DEVICE Index keys_seen(const AttentionBlock& block, const Share& share) {
  return keys_seen(block, least(share.first_token + kOwnTokens, block.sizes.queries) - 1);
}

TWINRANK_DEVICE int within_block(Index token, Index block_start) {
  return static_cast<int>(most(least(token - block_start, kOtherTokens), 0));
}

TWINRANK_DEVICE ForRows<Pairs> pairs_of_queries(const AttentionBlock& block, const Share& share,
                                                Index first_key) {
  ForRows<Pairs> pairs{};
  repeat<kThreadRows>([&](int i) {
    pairs[i] = {0, within_block(keys_seen(block, share.first_token + tile_row(i)), first_key)};
  });
  return pairs;
}

TWINRANK_DEVICE Scores dot_products(const Panel& rows, const Panel& others) {
  Scores products;
  add_dot_products<Contiguous::terms, Contiguous::terms>(products, rows, others,
                                                         attention_memory().buffers);
  return products;
}

/// The weight of this thread's row `i` and other token `j`.
TWINRANK_DEVICE float& weight_of(int i, int j) {
  return attention_memory().weights[tile_column(j)].values[tile_row(i)];
}

/// Sets each pair's weight to `weigh(i, j, value)`, and the others' to 0.
template <typename Weigh>
TWINRANK_DEVICE void set_weights(Scores& values, const ForRows<Pairs>& pairs, const Weigh& weigh) {
  values.each([&](int i, int j, float value) {
    weight_of(i, j) = pairs[i].has(tile_column(j)) ? weigh(i, j, value) : 0.0F;
  });
}

/// For each row, one chain of weight times vector over its pairs. It starts with a barrier.
template <int kBandDims>
TWINRANK_DEVICE Patch<kOwnTokens, kBandDims> weighted_chains(const Panel& vectors,
                                                             const ForRows<Pairs>& pairs) {
  AttentionMemory& memory = attention_memory();
  const auto count = static_cast<int>(vectors.terms);
  SlabLoader<kBandDims, Contiguous::extent, Side::right> loader(vectors);
  loader.fetch(0);
  __syncthreads();
  Patch<kOwnTokens, kBandDims> chains;
  for (int first = 0, turn = 0; first < count; first += kSlabTerms, turn ^= 1) {
    auto& slab = memory.buffers.right[turn];
    loader.commit(slab);
    __syncthreads();
    loader.fetch(first + kSlabTerms);
    // A masked weight of 0 would not hide an infinity, so a slab that the mask cuts tests each
    // term.
    const auto last = static_cast<int>(least(first + kSlabTerms, count) - 1);
    bool whole = true;
    bool touched = false;
    repeat<kThreadRows>([&](int i) {
      whole &= pairs[i].has(first) && pairs[i].has(last);
      touched |= pairs[i].first <= last && pairs[i].end > first;
    });
    if (whole) {
      multiply_slab(chains, &memory.weights[first], slab, [](int, int) { return true; });
    } else if (touched) {
      multiply_slab(chains, &memory.weights[first], slab,
                    [&](int i, int term) { return pairs[i].has(first + term); });
    }
  }
  return chains;
}

/// Calls `body(value, its element)` for the values of a share that lie inside the tensor.
template <typename Values, typename Body>
TWINRANK_DEVICE void each_inside(Values& values, const Head& head, const Share& share,
                                 const Body& body) {
  repeat<Values::kRows>([&](int i) {
    const Index token = share.first_token + tile_row(i);
    if (token >= head.tokens) return;
    repeat<Values::kColumns>([&](int j) {
      const Index d = share.first_dim + tile_column(j);
      if (d < head.head_dim) body(values.values[i][j], head.element(token, d));
    });
  });
}

/// Zeros where there is no tensor.
template <int kBandDims>
TWINRANK_DEVICE Patch<kOwnTokens, kBandDims> load_share(const float* x, const Head& head,
                                                        const Share& share) {
  Patch<kOwnTokens, kBandDims> values;
  if (x != nullptr) each_inside(values, head, share, [&](float& value, Index i) { value = x[i]; });
  return values;
}

template <typename Values>
TWINRANK_DEVICE void store_share(float* out, Values& values, const Head& head, const Share& share) {
  each_inside(values, head, share, [&](float value, Index i) { store(out, i, value); });
}

/// Launches whichever of a kernel's two forms suits the tiling's bands.
template <typename... Operands>
void launch_tiled(Queue& queue, const Tiling& tiling, void (*narrow)(Tiling, Operands...),
                  void (*wide)(Tiling, Operands...), const Operands&... operands) {
  launch(queue, tiling.band_dims == kNarrowBand ? narrow : wide,
         grid_of_tiles(queue, tiling.blocks()), kBlockThreads, sizeof(AttentionMemory), tiling,
         operands...);
}

}  // namespace twinrank::cuda::kernels
