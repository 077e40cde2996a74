#pragma once

// Tiles of 16-bit operands in shared memory. cp.async fills a tile, and ldmatrix reads mma
// fragments from the tile.

#include "kernels/launch.cuh"
#include "kernels/tensor_cores/mma.cuh"

namespace twinrank::cuda::kernels {

/// The source of a tile: part of a row-major matrix in global memory. Only the rows [first_row,
/// rows) and the columns [0, columns) are read, and the rest of the tile is zero.
struct GlobalTile {
  /// Whether every row starts on a 16-byte boundary, as cp.async needs.
  TWINRANK_DEVICE bool is_aligned() const {
    return ((reinterpret_cast<std::uintptr_t>(data) | (stride * sizeof *data)) % sizeof(uint4)) ==
           0;
  }

  const std::uint16_t* data;
  Index stride;
  Index rows, columns;
  Index first_row = 0;
};

TWINRANK_DEVICE const std::uint16_t* elements_from(TypedPointer x, Index first) {
  return static_cast<const std::uint16_t*>(x.data) + first;
}

/// Closes the current cp.async group.
TWINRANK_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until all but the latest `kPending` cp.async groups have landed. A thread waits only for
/// its own copies, so the barrier is what lets each thread read the whole tile.
template <int kPending = 0>
TWINRANK_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncthreads();
}

/// A tile is stored as chunks of 16 bytes, or 8 elements. An XOR swizzle permutes the chunks within
/// each row, so that the 8 rows that ldmatrix reads at once cover all 32 banks without conflicts.
template <int kRows, int kColumns>
class SharedTile {
 public:
  /// Starts filling the tile. All threads of the block must call this function, and then
  /// `commit_copies` and `wait_for_copies` before they read the tile.
  TWINRANK_DEVICE void start_copy(const GlobalTile& from) {
    // Each thread copies one chunk of a row in each pass, and the block moves down the tile by
    // kRowsPerPass rows from one pass to the next.
    const int column = static_cast<int>(threadIdx.x) % kChunksPerRow * kChunkElements;
    const int first = static_cast<int>(threadIdx.x) / kChunksPerRow;
    const std::uint16_t* source = from.data + (first * from.stride) + column;
    const bool is_aligned = from.is_aligned();
    // The fast path, for a whole aligned tile, has no bounds checks.
    if (is_aligned && from.first_row <= 0 && from.rows >= kRows && from.columns >= kColumns) {
      unrolled_for<kRows / kRowsPerPass>([&](int pass) {
        copy_chunk(chunk_at(first + (pass * kRowsPerPass), column),
                   source + (from.stride * pass * kRowsPerPass));
      });
      return;
    }
#pragma unroll 1
    for (int row = first; row < kRows; row += kRowsPerPass, source += kRowsPerPass * from.stride) {
      const Index count = row >= from.first_row && row < from.rows ? from.columns - column : 0;
      if (is_aligned && count >= kChunkElements) {
        copy_chunk(chunk_at(row, column), source);
      } else {
        chunk_at(row, column) = count > 0 ? load_chunk_by_elements(source, count) : uint4{};
      }
    }
  }

  /// The A fragment for the 16 rows from `first` on, and the 16 values of K from `k` on. `kMajor`
  /// says whether the tile's rows run along K. If they do not, ldmatrix transposes.
  template <Major kMajor>
  TWINRANK_DEVICE OperandFragment load_a(int first, int k) {
    if constexpr (kMajor == Major::k) return ldmatrix<false, true>(first, k);
    return ldmatrix<true, false>(k, first);
  }

  /// The B fragment for the 16 columns from `first` on, and the 16 values of K from `k` on.
  template <Major kMajor>
  TWINRANK_DEVICE OperandFragment load_b(int first, int k) {
    if constexpr (kMajor == Major::k) return ldmatrix<false, false>(first, k);
    return ldmatrix<true, true>(k, first);
  }

 private:
  static constexpr int kChunkElements = sizeof(uint4) / sizeof(std::uint16_t);
  static constexpr int kChunksPerRow = kColumns / kChunkElements;
  static constexpr int kRowsPerPass = kBlockThreads / kChunksPerRow;
  static_assert(kRows % kRowsPerPass == 0 && (kChunksPerRow == 4 || kChunksPerRow % 8 == 0));

  TWINRANK_DEVICE uint4& chunk_at(unsigned row, unsigned column) {
    // The banks span 128 bytes. Rows of 64 bytes fit two to that span, so two rows share a swizzle.
    const unsigned swizzle = kChunksPerRow == 4 ? row / 2 % 4 : row % 8;
    return chunks_[(row * kChunksPerRow) + ((column / kChunkElements) ^ swizzle)];
  }

  static TWINRANK_DEVICE unsigned address_of(const uint4& chunk) {
    return static_cast<unsigned>(__cvta_generic_to_shared(&chunk));
  }

  static TWINRANK_DEVICE void copy_chunk(uint4& to, const std::uint16_t* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address_of(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
  }

  /// The slow path for an unaligned or partial chunk: loads up to `count` elements, and pads with
  /// zeros.
  static TWINRANK_DEVICE uint4 load_chunk_by_elements(const std::uint16_t* from, Index count) {
    OperandFragment words{};
    unrolled_for<kChunkElements>([&](int i) {
      if (i < count) words[i / 2] |= std::uint32_t{from[i]} << (16 * (i % 2));
    });
    return {words[0], words[1], words[2], words[3]};
  }

  /// Loads a 16 x 16 fragment as four 8 x 8 matrices. Lanes 8i to 8i + 7 give the row addresses of
  /// matrix i. `kDownFirst` orders the matrices down the tile's columns, and otherwise along its
  /// rows.
  template <bool kTransposes, bool kDownFirst>
  TWINRANK_DEVICE OperandFragment ldmatrix(int row, int column) {
    const int matrix = lane_index() / 8;
    const int down = kDownFirst ? matrix % 2 : matrix / 2;
    const int across = kDownFirst ? matrix / 2 : matrix % 2;
    const unsigned address = address_of(
        chunk_at(row + (8 * down) + (lane_index() % 8), column + (kChunkElements * across)));
    OperandFragment words{};
    // NOLINTNEXTLINE(bugprone-branch-clone): the check does not compare the instructions' text.
    if constexpr (kTransposes) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address)
                   : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address)
                   : "memory");
    }
    return words;
  }

  std::array<uint4, std::size_t{kRows} * kChunksPerRow> chunks_;
};

}  // namespace twinrank::cuda::kernels
