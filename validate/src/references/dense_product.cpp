#include "references/dense_product.h"

#include <algorithm>
#include <array>

// SVE's vectors cannot form the array that a register tile is.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "references/dense_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace twinrank::validate::references::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> kDoubles;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(kDoubles));
constexpr std::int64_t kTileRows = 6;
constexpr std::int64_t kTileVectors = 2;
constexpr std::int64_t kPanelColumns = kTileVectors * kLanes;
/// A panel then stays in the first cache.
constexpr std::int64_t kPanelTerms = 128;

/// Some of b, padded with zeros.
struct Panel {
  void load(const DenseProduct& product, std::int64_t term, std::int64_t column) {
    first_term = term;
    first_column = column;
    terms = std::min(kPanelTerms, product.k - term);
    columns = std::min(kPanelColumns, product.n - column);
    for (std::int64_t t = 0; t < terms; ++t) {
      const double* row = product.b + ((term + t) * product.n) + column;
      for (std::int64_t c = 0; c < kPanelColumns; ++c) values[t][c] = c < columns ? row[c] : 0;
    }
  }

  alignas(64) std::array<std::array<double, kPanelColumns>, kPanelTerms> values;
  std::int64_t first_term;
  std::int64_t first_column;
  std::int64_t terms;
  std::int64_t columns;
};

template <std::int64_t kRows>
void add_tile(const DenseProduct& product, const Panel& panel, std::int64_t first_row) {
  const double* a = product.a + (first_row * product.k) + panel.first_term;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's functions are not built for this target.
  hn::Vec<decltype(kDoubles)> sums[kRows][kTileVectors];
  for (auto& row : sums) {
    for (auto& sum : row) sum = hn::Zero(kDoubles);
  }
  for (std::int64_t t = 0; t < panel.terms; ++t) {
    for (std::int64_t r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(kDoubles, a[(r * product.k) + t]);
      for (std::int64_t v = 0; v < kTileVectors; ++v) {
        sums[r][v] =
            hn::MulAdd(factor, hn::Load(kDoubles, &panel.values[t][v * kLanes]), sums[r][v]);
      }
    }
  }
  alignas(64) std::array<std::array<double, kPanelColumns>, kRows> tile;
  for (std::int64_t r = 0; r < kRows; ++r) {
    for (std::int64_t v = 0; v < kTileVectors; ++v)
      hn::Store(sums[r][v], kDoubles, &tile[r][v * kLanes]);
  }
  for (std::int64_t r = 0; r < kRows; ++r) {
    double* out = product.out + ((first_row + r) * product.n) + panel.first_column;
    for (std::int64_t c = 0; c < panel.columns; ++c) out[c] += tile[r][c];
  }
}

void add_by_panels(const DenseProduct& product) {
  Panel panel;
  for (std::int64_t term = 0; term < product.k; term += kPanelTerms) {
    for (std::int64_t column = 0; column < product.n; column += kPanelColumns) {
      panel.load(product, term, column);
      std::int64_t row = 0;
      for (; row + kTileRows <= product.m; row += kTileRows)
        add_tile<kTileRows>(product, panel, row);
      for (; row + 2 <= product.m; row += 2) add_tile<2>(product, panel, row);
      if (row < product.m) add_tile<1>(product, panel, row);
    }
  }
}

}  // namespace
}  // namespace twinrank::validate::references::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrank::validate::references {

HWY_EXPORT(add_by_panels);

void add_dense_product(const DenseProduct& product) {
  HWY_DYNAMIC_DISPATCH(add_by_panels)(product);
}

}  // namespace twinrank::validate::references
#endif
