// The float64 GEMM of the references that results are validated against. It packs b into panels of
// 128 rows by two SIMD vectors, and multiplies each panel by tiles of 6 rows of a. The SIMD library
// Highway compiles this file once for each instruction set.

#include "catalogue/references/float64_gemm.h"

#include <algorithm>
#include <array>

// SVE is left out, because its vectors have no fixed size and cannot form an array of accumulators.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "catalogue/references/float64_gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace twinrank::validate::references::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> kDoubles;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(kDoubles));
/// A tile's 12 accumulators, 2 vectors of b and 1 value of a fit in AVX2's 16 registers.
constexpr std::int64_t kTileRows = 6;
constexpr std::int64_t kTileVectors = 2;
constexpr std::int64_t kPanelColumns = kTileVectors * kLanes;
/// A panel then takes at most 16 KiB, and stays in the L1 cache.
constexpr std::int64_t kPanelK = 128;

/// A block of b, copied to contiguous memory and padded with zeros to the full width.
struct Panel {
  void load(const Float64Gemm& gemm, std::int64_t k, std::int64_t column) {
    first_k = k;
    first_column = column;
    depth = std::min(kPanelK, gemm.k - k);
    columns = std::min(kPanelColumns, gemm.n - column);
    for (std::int64_t t = 0; t < depth; ++t) {
      const double* row = gemm.b + ((k + t) * gemm.n) + column;
      for (std::int64_t c = 0; c < kPanelColumns; ++c) values[t][c] = c < columns ? row[c] : 0;
    }
  }

  alignas(64) std::array<std::array<double, kPanelColumns>, kPanelK> values;
  std::int64_t first_k;
  std::int64_t first_column;
  /// How many rows (values of K) and columns of b the panel really holds.
  std::int64_t depth;
  std::int64_t columns;
};

/// Multiplies kRows rows of a by the panel, and adds the result to out.
template <std::int64_t kRows>
void add_tile(const Float64Gemm& gemm, const Panel& panel, std::int64_t first_row) {
  const double* a = gemm.a + (first_row * gemm.k) + panel.first_k;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's functions are not built for this target.
  hn::Vec<decltype(kDoubles)> accumulators[kRows][kTileVectors];
  for (auto& row : accumulators) {
    for (auto& accumulator : row) accumulator = hn::Zero(kDoubles);
  }
  for (std::int64_t t = 0; t < panel.depth; ++t) {
    for (std::int64_t r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(kDoubles, a[(r * gemm.k) + t]);
      for (std::int64_t v = 0; v < kTileVectors; ++v) {
        accumulators[r][v] = hn::MulAdd(factor, hn::Load(kDoubles, &panel.values[t][v * kLanes]),
                                        accumulators[r][v]);
      }
    }
  }
  // The tile goes through a buffer, because out may have fewer columns left than a panel has.
  alignas(64) std::array<std::array<double, kPanelColumns>, kRows> tile;
  for (std::int64_t r = 0; r < kRows; ++r) {
    for (std::int64_t v = 0; v < kTileVectors; ++v)
      hn::Store(accumulators[r][v], kDoubles, &tile[r][v * kLanes]);
  }
  for (std::int64_t r = 0; r < kRows; ++r) {
    double* out = gemm.out + ((first_row + r) * gemm.n) + panel.first_column;
    for (std::int64_t c = 0; c < panel.columns; ++c) out[c] += tile[r][c];
  }
}

void add_by_panels(const Float64Gemm& gemm) {
  Panel panel;
  for (std::int64_t k = 0; k < gemm.k; k += kPanelK) {
    for (std::int64_t column = 0; column < gemm.n; column += kPanelColumns) {
      panel.load(gemm, k, column);
      std::int64_t row = 0;
      for (; row + kTileRows <= gemm.m; row += kTileRows) add_tile<kTileRows>(gemm, panel, row);
      for (; row + 2 <= gemm.m; row += 2) add_tile<2>(gemm, panel, row);
      if (row < gemm.m) add_tile<1>(gemm, panel, row);
    }
  }
}

}  // namespace
}  // namespace twinrank::validate::references::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrank::validate::references {

HWY_EXPORT(add_by_panels);

void accumulate_float64_gemm(const Float64Gemm& gemm) { HWY_DYNAMIC_DISPATCH(add_by_panels)(gemm); }

}  // namespace twinrank::validate::references
#endif
