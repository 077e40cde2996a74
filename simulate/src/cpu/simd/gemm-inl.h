// The GEMM microkernel that both matmul and attention use in the `portable` arithmetic, whose order
// of summation gives the same bits on every CPU and GPU. C is computed in register tiles of 6 rows
// by 2 or 4 vectors. A "chain" is a run of up to kChainTerms fused multiply-adds along K that
// starts from zero, and is then added to C (docs/arithmetic.md).

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_GEMM_INL_H
#undef TWINRANK_SIMD_GEMM_INL_H
#else
#define TWINRANK_SIMD_GEMM_INL_H
#endif

#include <algorithm>
#include <array>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// With these sizes, a tile's accumulators, one row of B and one element of A nearly fill the
/// vector registers: 29 of 32 with AVX-512 and NEON, and 15 of 16 with AVX2.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr std::int64_t kPanelColumns = std::max(kTileVectors * kLanes, kMaxLanes);

/// The accumulators of one register tile, each holding one chain. The loops are fully unrolled, so
/// that the accumulators stay in registers.
template <int kRows, int kVectors>
class Chains {
 public:
  HWY_INLINE Chains(const BlockGemm& gemm, std::int64_t row, std::int64_t column)
      : a_row_stride_(gemm.transpose_a ? 1 : gemm.a.stride),
        a_k_stride_(gemm.transpose_a ? gemm.a.stride : 1),
        a_(gemm.a.data + (row * a_row_stride_)),
        b_(gemm.b.from(0, column)) {}

  /// Accumulates A[r, k] * B[k, :] for all of the tile's rows r, or with `ranges` for the rows
  /// whose range has k.
  HWY_INLINE void add_k(std::int64_t k, const TokenRange* ranges = nullptr) {
    Registers<kVectors> b;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) b[v] = load(b_.row(k) + (v * kLanes));
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      if (ranges != nullptr && !ranges[r].has(k)) continue;
      const Vector a = splat(a_[(r * a_row_stride_) + (k * a_k_stride_)]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sum(r, v) = fused(a, b[v], sum(r, v));
    }
  }

  /// Adds the finished chains to C, or to zero or a scaled C, and stores the result in C. Bit r of
  /// `idle_rows` leaves row r unchanged.
  template <BlockGemm::Start kStart>
  HWY_INLINE void add_to(FloatTile c, unsigned idle_rows, const float* row_scales = nullptr) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      if (((idle_rows >> r) & 1) != 0) continue;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        float* place = c.row(r) + (v * kLanes);
        if constexpr (kStart == BlockGemm::Start::scaled_c) {
          store(fused(load(place), splat(row_scales[r]), sum(r, v)), place);
        } else {
          store(hn::Add(kStart == BlockGemm::Start::c ? load(place) : splat(0), sum(r, v)), place);
        }
      }
    }
  }

 private:
  HWY_INLINE Vector& sum(int row, int vector) { return sums_[(row * kVectors) + vector]; }

  std::int64_t a_row_stride_;
  std::int64_t a_k_stride_;
  const float* a_;
  FloatTile b_;
  Registers<kRows * kVectors> sums_;
};

/// Computes one chain, over k in [first, end), for the tile whose corner is at `row` and `column`.
/// Most tiles have no mask, and their version of this function carries none of its code.
template <int kRows, int kVectors, bool kIsMasked>
HWY_NOINLINE void gemm_chain(const BlockGemm& gemm, std::int64_t row, std::int64_t column,
                             std::int64_t first, std::int64_t end) {
  using Start = BlockGemm::Start;
  Chains<kRows, kVectors> chains(gemm, row, column);
  // Under a mask, every row sums over the k in `common`. On either side of that range lie a few k
  // that only some of the rows sum over.
  std::array<TokenRange, kRows> ranges;
  TokenRange common{first, end};
  unsigned idle_rows = 0;
  if (kIsMasked) {
    for (int r = 0; r < kRows; ++r) {
      ranges[r] = gemm.mask[row + r].within({first, end});
      idle_rows |= static_cast<unsigned>(ranges[r].empty()) << r;
    }
    common = {ranges.back().first, std::max(ranges.back().first, ranges.front().end)};
    for (std::int64_t k = ranges.front().first; k < common.first; ++k) {
      chains.add_k(k, ranges.data());
    }
  }
#pragma GCC unroll 2
  for (std::int64_t k = common.first; k < common.end; ++k) chains.add_k(k);
  if (kIsMasked) {
    for (std::int64_t k = common.end; k < ranges.back().end; ++k) chains.add_k(k, ranges.data());
  }

  const FloatTile c = gemm.c.from(row, column);
  // `gemm.start` applies to the first chain only. Later chains add to what is already in C.
  if (first > 0 || gemm.start == Start::c) {
    chains.template add_to<Start::c>(c, idle_rows);
  } else if (gemm.start == Start::zero) {
    chains.template add_to<Start::zero>(c, /*idle_rows=*/0);
  } else {
    chains.template add_to<Start::scaled_c>(c, idle_rows, gemm.row_scales + row);
  }
}

/// Prefetches the start of `upcoming`, and removes that part from the span. Prefetching a little
/// with each chain spreads the memory traffic over the whole GEMM.
HWY_INLINE void prefetch_some(std::span<const float>& upcoming) {
  constexpr std::size_t kLineFloats = 16;
  const std::size_t floats = std::min<std::size_t>(upcoming.size(), kPanelColumns * kLineFloats);
  // The 0 prefetches for reading, and the 2 asks for moderate locality, which on x86 is the L2
  // cache.
  for (std::size_t i = 0; i < floats; i += kLineFloats) __builtin_prefetch(&upcoming[i], 0, 2);
  upcoming = upcoming.subspan(floats);
}

template <int kRows, int kVectors>
HWY_INLINE void gemm_tile(const BlockGemm& gemm, std::int64_t row, std::int64_t column,
                          std::span<const float>& upcoming) {
  // K = 0 still runs one empty chain, which initialises C.
  for (std::int64_t first = 0; first == 0 || first < gemm.k; first += portable::kChainTerms) {
    prefetch_some(upcoming);
    const std::int64_t end = std::min(first + portable::kChainTerms, gemm.k);
    if (gemm.mask) {
      gemm_chain<kRows, kVectors, true>(gemm, row, column, first, end);
    } else {
      gemm_chain<kRows, kVectors, false>(gemm, row, column, first, end);
    }
  }
}

/// Computes all rows of one panel of C, which is `kVectors` vectors wide.
template <int kVectors>
void gemm_panel(const BlockGemm& gemm, std::int64_t column) {
  constexpr int kShortRows = 4;
  const std::int64_t rows = gemm.extent.rows;
  std::span<const float> upcoming = gemm.upcoming;
  std::int64_t row = 0;
  // When exactly 8 rows remain, two 4-row tiles are faster than a 6-row tile and two single rows.
  for (; row + kTileRows <= rows && rows - row != std::int64_t{2} * kShortRows; row += kTileRows) {
    gemm_tile<kTileRows, kVectors>(gemm, row, column, upcoming);
  }
  for (; row + kShortRows <= rows; row += kShortRows) {
    gemm_tile<kShortRows, kVectors>(gemm, row, column, upcoming);
  }
  for (; row < rows; ++row) gemm_tile<1, kVectors>(gemm, row, column, upcoming);
}

/// Covers C with the widest panels that fit, and then with narrower panels at the right edge.
inline void portable_gemm(const BlockGemm& gemm) {
  std::int64_t column = 0;
  // Whether the remaining columns need at least this many vectors.
  const auto needs = [&](int vectors) {
    return gemm.extent.columns - column > (vectors - 1) * kLanes;
  };
  for (; needs(kTileVectors); column += kTileVectors * kLanes) {
    gemm_panel<kTileVectors>(gemm, column);
  }
  for (; needs(2); column += 2 * kLanes) gemm_panel<2>(gemm, column);
  if (needs(1)) gemm_panel<1>(gemm, column);
}

inline float dot(std::span<const float> x, const float* y) {
  float total = 0;
  for (std::size_t first = 0; first < x.size(); first += portable::kChainTerms) {
    float chain = 0;
    for (std::size_t k = first; k < std::min(first + portable::kChainTerms, x.size()); ++k) {
      chain = std::fma(x[k], y[k], chain);
    }
    total += chain;
  }
  return total;
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
