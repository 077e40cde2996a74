#pragma once

// The tiled GEMM main loop on CUDA cores (SIMT), which GEMM and attention share. `portable` is the
// default arithmetic: IEEE float32 operations in the fixed order of docs/arithmetic.md, which gives
// the same bits on a CPU and on any GPU.
//
// A block's 256 threads form a 16 x 16 grid, and each thread accumulates its part of the output
// tile in registers. A and B pass through shared memory as float32, in K-tiles of depth 16. Shared
// memory is double-buffered, so the next K-tile loads while the current one is multiplied.
//
// One thread owns each output element for all of K, and there is no split-K. The thread sums in the
// order of docs/arithmetic.md, whatever the tile size: each 256 values of K form a *chain* of
// sequential FMAs, and the chains' sums are added in ascending order. One long chain would lose too
// much accuracy.

#include <array>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

constexpr int kThreadGridSide = 16;
constexpr int kTileK = 16;
/// A thread owns 4 adjacent rows in every 64, and likewise for columns, so it reads its operands
/// from shared memory as float4 vectors.
constexpr int kVectorWidth = 4;
constexpr int kVectorStride = kThreadGridSide * kVectorWidth;

static_assert(kThreadGridSide * kThreadGridSide == kBlockThreads);

TWINRANK_DEVICE int thread_row() { return static_cast<int>(threadIdx.x / kThreadGridSide); }
TWINRANK_DEVICE int thread_column() { return static_cast<int>(threadIdx.x % kThreadGridSide); }

/// The position of this thread's row `i` in the block's tile. `tile_column` is the same for
/// columns.
TWINRANK_DEVICE int tile_row(int i) {
  return (i / kVectorWidth * kVectorStride) + (thread_row() * kVectorWidth) + (i % kVectorWidth);
}
TWINRANK_DEVICE int tile_column(int j) {
  return (j / kVectorWidth * kVectorStride) + (thread_column() * kVectorWidth) + (j % kVectorWidth);
}

/// One thread's registers for a block tile of kTileRows x kTileColumns.
template <int kTileRows, int kTileColumns>
struct ThreadTile {
  static constexpr int kRows = kTileRows / kThreadGridSide;
  static constexpr int kColumns = kTileColumns / kThreadGridSide;

  /// Calls `body(i, j, value)`.
  template <typename Body>
  TWINRANK_DEVICE void for_each(const Body& body) {
    unrolled_for<kRows>(
        [&](int i) { unrolled_for<kColumns>([&](int j) { body(i, j, values[i][j]); }); });
  }

  std::array<std::array<float, kColumns>, kRows> values{};
};

/// The values of one operand at one k, for all of the tile's M or N. The 4 floats of padding start
/// successive rows in different banks, which reduces conflicts when a K-major operand is
/// transposed.
template <int kSizeMN>
struct alignas(sizeof(float4)) SharedRow {
  TWINRANK_DEVICE float4& vector(int first) { return reinterpret_cast<float4&>(values[first]); }
  TWINRANK_DEVICE float4 vector(int first) const {
    return reinterpret_cast<const float4&>(values[first]);
  }

  std::array<float, kSizeMN + kVectorWidth> values;
};

/// One operand's K-tile in shared memory, indexed [k][m or n].
template <int kSizeMN>
using KTile = std::array<SharedRow<kSizeMN>, kTileK>;

template <int kTileRows, int kTileColumns>
struct DoubleBuffer {
  std::array<KTile<kTileRows>, 2> a;
  std::array<KTile<kTileColumns>, 2> b;
};

/// The part of A or B in global memory that one block reads. The sizes run from `start` to the end
/// of the matrix, so `mn_size` may exceed the tile's size.
struct OperandView {
  TypedPointer start;
  /// The leading dimension, in elements.
  Index stride;
  Index mn_size;
  Index k_size;
};

/// Selects the padding beyond an operand's end: +0 for A, and -0 for B. Their product is -0, and
/// adding -0 changes no sum, whereas adding +0 would turn a sum of -0 into +0.
enum class OperandRole : std::uint8_t { a, b };

/// Copies an operand from global to shared memory, one K-tile at a time. The copy goes through
/// registers, where 16-bit values become float32.
template <int kSizeMN, Major kMajor, OperandRole kRole>
class KTileLoader {
 public:
  TWINRANK_DEVICE explicit KTileLoader(const OperandView& view)
      : view_(view),
        mn_size_(static_cast<int>(min_index(view.mn_size, kSizeMN))),
        aligned_(view.stride % kVectorWidth == 0 &&
                 reinterpret_cast<std::uintptr_t>(view.start.data) % vector_bytes() == 0) {}

  /// Issues the global loads. No instruction uses the loaded bits until `store_to`, so the loads
  /// overlap with the FMAs in between.
  TWINRANK_DEVICE void prefetch(Index first_k) {
    const auto k_size = static_cast<int>(min_index(view_.k_size - first_k, kTileK));
    unrolled_for<kVectorsPerThread>([&](int vector) {
      const auto [k, mn] = position_of(vector);
      if constexpr (kMajor == Major::k) {
        bits_[vector] =
            load_bits((mn * view_.stride) + first_k + k, mn < mn_size_ ? k_size - k : 0);
      } else {
        bits_[vector] =
            load_bits(((first_k + k) * view_.stride) + mn, k < k_size ? mn_size_ - mn : 0);
      }
    });
  }

  /// Writes the prefetched K-tile to shared memory, and transposes a K-major operand on the way.
  /// `rows` may be wider than this loader's tile.
  template <typename Rows>
  TWINRANK_DEVICE void store_to(Rows& rows) const {
    unrolled_for<kVectorsPerThread>([&](int vector) {
      const auto [k, mn] = position_of(vector);
      const float4 values = to_floats(bits_[vector]);
      if constexpr (kMajor == Major::k) {
        rows[k].values[mn] = values.x;
        rows[k + 1].values[mn] = values.y;
        rows[k + 2].values[mn] = values.z;
        rows[k + 3].values[mn] = values.w;
      } else {
        rows[k].vector(mn) = values;
      }
    });
  }

 private:
  static constexpr int kVectorsPerThread = kSizeMN * kTileK / kVectorWidth / kBlockThreads;
  static constexpr std::uint32_t kPadBits = kRole == OperandRole::b ? portable::kSignBit : 0;

  struct Position {
    int k, mn;
  };

  /// Where this thread's vector starts in the K-tile. Adjacent threads follow the contiguous axis,
  /// so the global loads coalesce.
  TWINRANK_DEVICE static Position position_of(int vector) {
    const unsigned element = ((vector * kBlockThreads) + threadIdx.x) * kVectorWidth;
    if constexpr (kMajor == Major::k) {
      return {static_cast<int>(element % kTileK), static_cast<int>(element / kTileK)};
    } else {
      return {static_cast<int>(element / kSizeMN), static_cast<int>(element % kSizeMN)};
    }
  }

  TWINRANK_DEVICE std::size_t vector_bytes() const {
    return visit_float_storage(
        view_.start.dtype, [](Float32) { return sizeof(uint4); },
        [](Any16BitFloat) { return sizeof(uint2); });
  }

  /// Loads the raw bits of 4 adjacent elements. Only the first `valid` elements are in bounds, and
  /// the rest become padding.
  TWINRANK_DEVICE uint4 load_bits(Index offset, int valid) const {
    const bool vectorized = aligned_ && valid >= kVectorWidth;
    return visit_float_storage(
        view_.start.dtype, [&](Float32) { return load_words(offset, valid, vectorized); },
        [&](Any16BitFloat) { return load_halves(offset, valid, vectorized); });
  }

  TWINRANK_DEVICE uint4 load_words(Index offset, int valid, bool vectorized) const {
    const std::uint32_t* words = static_cast<const std::uint32_t*>(view_.start.data) + offset;
    if (vectorized) return __ldg(reinterpret_cast<const uint4*>(words));
    const auto word = [&](int i) { return i < valid ? __ldg(words + i) : kPadBits; };
    return {word(0), word(1), word(2), word(3)};
  }

  TWINRANK_DEVICE uint4 load_halves(Index offset, int valid, bool vectorized) const {
    const std::uint16_t* halves = static_cast<const std::uint16_t*>(view_.start.data) + offset;
    if (vectorized) {
      const uint2 pairs = __ldg(reinterpret_cast<const uint2*>(halves));
      return {pairs.x, pairs.y, 0, 0};
    }
    const auto half = [&](int i) { return i < valid ? __ldg(halves + i) : kPadBits >> 16; };
    return {half(0) | (half(1) << 16), half(2) | (half(3) << 16), 0, 0};
  }

  TWINRANK_DEVICE float4 to_floats(uint4 bits) const {
    using portable::from_bits;
    const auto low = [&](std::uint32_t pair) {
      return to_float(static_cast<std::uint16_t>(pair), view_.start.dtype);
    };
    return visit_float_storage(
        view_.start.dtype,
        [&](Float32) -> float4 {
          return {from_bits(bits.x), from_bits(bits.y), from_bits(bits.z), from_bits(bits.w)};
        },
        [&](Any16BitFloat) -> float4 {
          return {low(bits.x), low(bits.x >> 16), low(bits.y), low(bits.y >> 16)};
        });
  }

  OperandView view_;
  int mn_size_;
  bool aligned_;
  std::array<uint4, kVectorsPerThread> bits_{};
};

/// Reads one thread's `kCount` values from a row of shared memory. `thread` is the thread's row in
/// the thread grid for A, and its column for B.
template <int kCount, int kSizeMN>
TWINRANK_DEVICE std::array<float, kCount> load_fragment(const SharedRow<kSizeMN>& row, int thread) {
  std::array<float, kCount> fragment{};
  unrolled_for<kCount / kVectorWidth>([&](int group) {
    const float4 vector = row.vector((group * kVectorStride) + (thread * kVectorWidth));
    const int first = group * kVectorWidth;
    fragment[first] = vector.x;
    fragment[first + 1] = vector.y;
    fragment[first + 2] = vector.z;
    fragment[first + 3] = vector.w;
  });
  return fragment;
}

/// Extends each of the thread's FMA chains by one K-tile, in ascending k. Row i skips each k for
/// which `is_unmasked(i, k)` is false.
template <typename Chains, typename RowA, typename TileB, typename Mask>
TWINRANK_DEVICE void multiply_k_tile(Chains& chains, const RowA* a_rows, const TileB& b_rows,
                                     const Mask& is_unmasked) {
  // The GEMM, with 8 rows to a thread, unrolls the whole K-tile. Attention, with 4 rows, has no
  // registers to spare for that.
  constexpr int kUnrolled = Chains::kRows > kVectorWidth ? kTileK : kVectorWidth;
#pragma unroll kUnrolled
  for (int k = 0; k < kTileK; ++k) {
    const auto a = load_fragment<Chains::kRows>(a_rows[k], thread_row());
    const auto b = load_fragment<Chains::kColumns>(b_rows[k], thread_column());
    unrolled_for<Chains::kRows>([&](int i) {
      if (!is_unmasked(i, k)) return;
      unrolled_for<Chains::kColumns>(
          [&](int j) { chains.values[i][j] = portable::fma(a[i], b[j], chains.values[i][j]); });
    });
  }
}

/// Sums the products of A B in chains of kTerms along K, and calls `use(chains, their first k)` for
/// each finished set of chains. K = 0 still has one empty chain.
///
/// The first barrier lets earlier readers of `buffers` finish. After that, one barrier for each
/// K-tile is enough, because a thread can overwrite a buffer only two K-tiles after it was filled.
template <int kTerms, Major kMajorA, Major kMajorB, int kTileRows, int kTileColumns, typename Use>
TWINRANK_DEVICE void for_each_chain(const OperandView& a, const OperandView& b,
                                    DoubleBuffer<kTileRows, kTileColumns>& buffers,
                                    const Use& use) {
  static_assert(kTerms % kTileK == 0, "a chain must be a whole number of K-tiles");
  KTileLoader<kTileRows, kMajorA, OperandRole::a> a_loader(a);
  KTileLoader<kTileColumns, kMajorB, OperandRole::b> b_loader(b);
  a_loader.prefetch(0);
  b_loader.prefetch(0);
  __syncthreads();
  Index k = 0;
  int buffer = 0;
  do {
    ThreadTile<kTileRows, kTileColumns> chains;
    const Index first_k = k;
    for (const Index end = min_index(k + kTerms, a.k_size); k < end; buffer ^= 1) {
      a_loader.store_to(buffers.a[buffer]);
      b_loader.store_to(buffers.b[buffer]);
      __syncthreads();
      k += kTileK;
      a_loader.prefetch(k);
      b_loader.prefetch(k);
      multiply_k_tile(chains, buffers.a[buffer].data(), buffers.b[buffer],
                      [](int, int) { return true; });
    }
    use(chains, first_k);
  } while (k < a.k_size);
}

/// accumulators += A B, by adding each chain of 256 products, as `dot` in elements.cuh does.
template <Major kMajorA, Major kMajorB, int kTileRows, int kTileColumns>
TWINRANK_DEVICE void gemm_main_loop(ThreadTile<kTileRows, kTileColumns>& accumulators,
                                    const OperandView& a, const OperandView& b,
                                    DoubleBuffer<kTileRows, kTileColumns>& buffers) {
  for_each_chain<portable::kChainTerms, kMajorA, kMajorB>(
      a, b, buffers, [&](const ThreadTile<kTileRows, kTileColumns>& chains, Index) {
        accumulators.for_each(
            [&](int i, int j, float& accumulator) { accumulator += chains.values[i][j]; });
      });
}

}  // namespace twinrank::cuda::kernels
