// The register-tiled product under both the matrix product and attention.

// Highway includes this file once for each target, so its guard toggles.
#if defined(TWINRANK_SIMD_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_PRODUCT_INL_H
#undef TWINRANK_SIMD_PRODUCT_INL_H
#else
#define TWINRANK_SIMD_PRODUCT_INL_H
#endif

#include <algorithm>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// A tile's sums, a row of `b` and an element of `a` nearly fill the vector registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr std::int64_t kPanelColumns = std::max(kTileVectors * kLanes, kMaxLanes);

/// One chain for each element of a tile. Its loops are unrolled, so the sums stay in registers.
template <int kRows, int kVectors>
class Chains {
 public:
  HWY_INLINE Chains(const BlockProduct& product, std::int64_t row, std::int64_t column)
      : a_row_stride_(product.transpose_a ? 1 : product.a.stride),
        a_term_stride_(product.transpose_a ? product.a.stride : 1),
        a_(product.a.data + (row * a_row_stride_)),
        b_(product.b.from(0, column)) {}

  /// Extends the chains of rows [first_row, last_row] by a term.
  HWY_INLINE void add_term(std::int64_t term, std::int64_t first_row = 0,
                           std::int64_t last_row = kRows) {
    Registers<kVectors> b;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) b[v] = load(b_.row(term) + (v * kLanes));
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      if (r < first_row || r > last_row) continue;
      const Vector a = splat(a_[(r * a_row_stride_) + (term * a_term_stride_)]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sum(r, v) = fused(a, b[v], sum(r, v));
    }
  }

  template <BlockProduct::Start kStart>
  HWY_INLINE void add_to(Floats c, const float* row_scales = nullptr) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        float* place = c.row(r) + (v * kLanes);
        if constexpr (kStart == BlockProduct::Start::scaled_c) {
          store(fused(load(place), splat(row_scales[r]), sum(r, v)), place);
        } else {
          store(hn::Add(kStart == BlockProduct::Start::c ? load(place) : splat(0), sum(r, v)),
                place);
        }
      }
    }
  }

 private:
  HWY_INLINE Vector& sum(int row, int vector) { return sums_[(row * kVectors) + vector]; }

  std::int64_t a_row_stride_;
  std::int64_t a_term_stride_;
  const float* a_;
  Floats b_;
  Registers<kRows * kVectors> sums_;
};

/// The chains over terms [first, end) of the tile at `row` and `column`.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_chain(const BlockProduct& product, std::int64_t row, std::int64_t column,
                                 std::int64_t first, std::int64_t end) {
  using Start = BlockProduct::Start;
  Chains<kRows, kVectors> chains(product, row, column);
  // Near the diagonal, a term belongs to some of the tile's rows only.
  const std::int64_t corner = row + product.diagonal;
  const std::int64_t ragged_first = std::clamp(corner, first, end);
  const std::int64_t ragged_end = std::clamp(corner + kRows, first, end);
  const bool from_diagonal = product.taken == BlockProduct::Terms::from_diagonal;
  const bool up_to_diagonal = product.taken == BlockProduct::Terms::up_to_diagonal;

  if (from_diagonal) {
    for (std::int64_t k = ragged_first; k < ragged_end; ++k) chains.add_term(k, 0, k - corner);
  }
  const std::int64_t full_end = up_to_diagonal ? ragged_first : end;
#pragma GCC unroll 2
  for (std::int64_t k = from_diagonal ? ragged_end : first; k < full_end; ++k) chains.add_term(k);
  if (up_to_diagonal) {
    for (std::int64_t k = ragged_first; k < ragged_end; ++k) chains.add_term(k, k - corner);
  }

  const Floats c = product.c.from(row, column);
  if (first > 0 || product.start == Start::c) {
    chains.template add_to<Start::c>(c);
  } else if (product.start == Start::zero) {
    chains.template add_to<Start::zero>(c);
  } else {
    chains.template add_to<Start::scaled_c>(c, product.row_scales + row);
  }
}

/// Fetches the start of `upcoming`, and drops that part. A little for each chain hides the wait.
HWY_INLINE void prefetch_some(std::span<const float>& upcoming) {
  constexpr std::size_t kLineFloats = 16;
  const std::size_t floats = std::min<std::size_t>(upcoming.size(), kPanelColumns * kLineFloats);
  for (std::size_t i = 0; i < floats; i += kLineFloats) __builtin_prefetch(&upcoming[i], 0, 2);
  upcoming = upcoming.subspan(floats);
}

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const BlockProduct& product, std::int64_t row, std::int64_t column,
                              std::span<const float>& upcoming) {
  // With no terms there is still one chain, which is empty.
  for (std::int64_t first = 0; first == 0 || first < product.terms;
       first += portable::kChainTerms) {
    prefetch_some(upcoming);
    multiply_chain<kRows, kVectors>(product, row, column, first,
                                    std::min(first + portable::kChainTerms, product.terms));
  }
}

template <int kVectors>
void multiply_panel(const BlockProduct& product, std::int64_t column) {
  constexpr int kShortRows = 4;
  const std::int64_t rows = product.extent.rows;
  std::span<const float> upcoming = product.upcoming;
  std::int64_t row = 0;
  // Eight rows are faster as two short tiles than as a full one and two single rows.
  for (; row + kTileRows <= rows && rows - row - kShortRows != kShortRows; row += kTileRows) {
    multiply_tile<kTileRows, kVectors>(product, row, column, upcoming);
  }
  for (; row + kShortRows <= rows; row += kShortRows) {
    multiply_tile<kShortRows, kVectors>(product, row, column, upcoming);
  }
  for (; row < rows; ++row) multiply_tile<1, kVectors>(product, row, column, upcoming);
}

inline void multiply(const BlockProduct& product) {
  std::int64_t column = 0;
  const auto needs = [&](int vectors) {
    return product.extent.columns - column > (vectors - 1) * kLanes;
  };
  for (; needs(kTileVectors); column += kTileVectors * kLanes) {
    multiply_panel<kTileVectors>(product, column);
  }
  for (; needs(2); column += 2 * kLanes) multiply_panel<2>(product, column);
  if (needs(1)) multiply_panel<1>(product, column);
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
