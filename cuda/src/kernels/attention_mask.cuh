#pragma once

// How all attention kernels read an internal::Mask. A thread block owns the *rows* of its score
// tile for the whole kernel, and loops over tiles of *columns*. The mask leaves each row one range
// of columns. The block finds those ranges once and keeps them in shared memory, so its main loop
// neither searches the documents nor holds any part of the mask in registers.

#include <array>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

using internal::TokenRange;

/// The tokens that a block owns. Its columns are the other kind.
enum class Rows : std::uint8_t { queries, keys };

/// The columns [first, end), counted from the start of one tile.
struct ColumnRange {
  /// The part of `tokens` that lies in the tile of `columns` tokens from `tile_start` on.
  static TWINRANK_DEVICE ColumnRange of(TokenRange tokens, Index tile_start, int columns) {
    const auto column = [&](Index token) {
      return static_cast<int>(max_index(min_index(token - tile_start, columns), 0));
    };
    return {column(tokens.first), column(tokens.end)};
  }

  TWINRANK_DEVICE bool any() const { return first < end; }
  TWINRANK_DEVICE bool has(int column) const { return column >= first && column < end; }
  /// Whether the range has all, or any, of the `count` columns from `from` on.
  TWINRANK_DEVICE bool covers(int from, int count) const {
    return first <= from && from + count <= end;
  }
  TWINRANK_DEVICE bool touches(int from, int count) const {
    return first < from + count && from < end;
  }

  int first, end;
};

/// The columns that the mask leaves to a block's `kRows` rows. The range of several rows runs from
/// the start of the first row's range to the end of the last row's. A row that takes no part in the
/// mask has an empty range.
template <int kRows>
struct alignas(kSharedAlignment) BlockMask {
  static constexpr int kWarps = kBlockThreads / kWarpLanes;
  static_assert(kRows + kWarps < kBlockThreads, "each range is found by a thread of its own");

  /// All threads of the block must call this function. It ends with a barrier.
  template <Rows kOwned>
  TWINRANK_DEVICE void find_ranges(const internal::Mask& mask, Index first_token) {
    const auto columns_of = [&](Index index, Index count) {
      const TokenRange tokens{first_token + (index * count), first_token + ((index + 1) * count)};
      return kOwned == Rows::queries ? mask.keys_of(tokens) : mask.queries_of(tokens);
    };
    const auto thread = static_cast<int>(threadIdx.x);
    if (thread < kRows) {
      of_row[thread] = columns_of(thread, 1);
    } else if (thread < kRows + kWarps) {
      of_warp[thread - kRows] = columns_of(thread - kRows, kRows / kWarps);
    } else if (thread == kBlockThreads - 1) {
      of_block = columns_of(0, kRows);
    }
    __syncthreads();
  }

  std::array<TokenRange, kRows> of_row;
  /// The warps take equal runs of consecutive rows.
  std::array<TokenRange, kWarps> of_warp;
  /// The main loop visits only the tiles that this range touches.
  TokenRange of_block;
};

/// The first token of the tile that holds `token`, when tiles of `kTokens` start at token 0.
template <int kTokens>
TWINRANK_DEVICE Index tile_start_of(Index token) {
  static_assert((kTokens & (kTokens - 1)) == 0);
  return token & ~Index{kTokens - 1};
}

}  // namespace twinrank::cuda::kernels
