#pragma once

// Tiles of 16-bit operands in shared memory, filled by asynchronous copies and read as fragments.

#include "kernels/cores/mma.cuh"
#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

/// Part of a row-major matrix in global memory. What lies outside the limits reads as zero.
struct Window {
  TWINRANK_DEVICE bool is_aligned() const {
    return ((reinterpret_cast<std::uintptr_t>(data) | (stride * sizeof *data)) % sizeof(uint4)) ==
           0;
  }

  const std::uint16_t* data;
  Index stride;
  Index rows, columns;
  Index first_row = 0;
};

TWINRANK_DEVICE const std::uint16_t* halves_of(Typed x, Index first) {
  return static_cast<const std::uint16_t*>(x.data) + first;
}

/// Closes a group of copies.
TWINRANK_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Until the whole block can read all but the latest `kPending` groups.
template <int kPending = 0>
TWINRANK_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncthreads();
}

/// It is made of *chunks* of 16 bytes. Those of a row are permuted, so that a column of eight
/// covers all the banks.
template <int kRows, int kColumns>
class SharedTile {
 public:
  /// By the whole block. It is complete once its group of copies is.
  TWINRANK_DEVICE void start_copy(const Window& from) {
    const int column = static_cast<int>(threadIdx.x) % kRowChunks * kChunk;
    const int first = static_cast<int>(threadIdx.x) / kRowChunks;
    const std::uint16_t* source = from.data + (first * from.stride) + column;
    const bool is_aligned = from.is_aligned();
    if (is_aligned && from.first_row <= 0 && from.rows >= kRows && from.columns >= kColumns) {
      repeat<kRows / kRowsAtOnce>([&](int turn) {
        copy_chunk(chunk_at(first + (turn * kRowsAtOnce), column),
                   source + (from.stride * turn * kRowsAtOnce));
      });
      return;
    }
#pragma unroll 1
    for (int row = first; row < kRows; row += kRowsAtOnce, source += kRowsAtOnce * from.stride) {
      const Index count = row >= from.first_row && row < from.rows ? from.columns - column : 0;
      if (is_aligned && count >= kChunk) {
        copy_chunk(chunk_at(row, column), source);
      } else {
        chunk_at(row, column) = count > 0 ? gathered(source, count) : uint4{};
      }
    }
  }

  /// The 16 terms from `term` on, of a product's 16 rows from `first` on.
  template <Contiguous kContiguous>
  TWINRANK_DEVICE Operands left(int first, int term) {
    if constexpr (kContiguous == Contiguous::terms) return load<false, true>(first, term);
    return load<true, false>(term, first);
  }

  /// The same for 16 of its columns.
  template <Contiguous kContiguous>
  TWINRANK_DEVICE Operands right(int first, int term) {
    if constexpr (kContiguous == Contiguous::terms) return load<false, false>(first, term);
    return load<true, true>(term, first);
  }

 private:
  static constexpr int kChunk = sizeof(uint4) / sizeof(std::uint16_t);
  static constexpr int kRowChunks = kColumns / kChunk;
  static constexpr int kRowsAtOnce = kBlockThreads / kRowChunks;
  static_assert(kRows % kRowsAtOnce == 0 && (kRowChunks == 4 || kRowChunks % 8 == 0));

  TWINRANK_DEVICE uint4& chunk_at(unsigned row, unsigned column) {
    const unsigned permutation = kRowChunks == 4 ? row / 2 % 4 : row % 8;
    return chunks_[(row * kRowChunks) + ((column / kChunk) ^ permutation)];
  }

  static TWINRANK_DEVICE unsigned address_of(const uint4& chunk) {
    return static_cast<unsigned>(__cvta_generic_to_shared(&chunk));
  }

  static TWINRANK_DEVICE void copy_chunk(uint4& to, const std::uint16_t* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address_of(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
  }

  static TWINRANK_DEVICE uint4 gathered(const std::uint16_t* from, Index count) {
    Operands words{};
    repeat<kChunk>([&](int i) {
      if (i < count) words[i / 2] |= std::uint32_t{from[i]} << (16 * (i % 2));
    });
    return {words[0], words[1], words[2], words[3]};
  }

  /// The four 8 x 8 matrices of a square, taken down first or across first. Each lane names a row.
  template <bool kTransposes, bool kDownFirst>
  TWINRANK_DEVICE Operands load(int row, int column) {
    const int matrix = lane_index() / 8;
    const int down = kDownFirst ? matrix % 2 : matrix / 2;
    const int across = kDownFirst ? matrix / 2 : matrix % 2;
    const unsigned address =
        address_of(chunk_at(row + (8 * down) + (lane_index() % 8), column + (kChunk * across)));
    Operands words{};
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

  std::array<uint4, std::size_t{kRows} * kRowChunks> chunks_;
};

}  // namespace twinrank::cuda::kernels
