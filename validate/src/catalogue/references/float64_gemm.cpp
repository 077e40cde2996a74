// The float64 GEMM of the references that results are validated against. It packs b into panels of
// a few SIMD vectors in width, and multiplies each panel by tiles of 6 rows of a. The SIMD library
// Highway compiles this file once for each instruction set.

#include "catalogue/references/float64_gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <new>
#include <numbers>

// SVE is left out, because its vectors have no fixed size and cannot form an array of accumulators.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "catalogue/references/float64_gemm.cpp"
#include <hwy/aligned_allocator.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace twinrank::validate::references::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));
/// A tile's 12 accumulators, 2 vectors of b and 1 value of a fit in AVX2's 16 registers. AVX-512
/// has 32, and so takes twice as many vectors.
constexpr std::int64_t kTileRows = 6;
constexpr std::int64_t kTileVectors = kLanes<double> == 8 ? 4 : 2;

/// A block of b, copied to contiguous memory and padded with zeros to the full width.
template <typename T>
struct Panel {
  static constexpr std::int64_t kColumns = kTileVectors * kLanes<T>;
  /// A panel then takes 16 KiB, and stays in the L1 cache.
  static constexpr std::int64_t kDepth = 16384 / (kColumns * std::int64_t{sizeof(T)});
  using Row = std::array<T, kColumns>;

  void load(const PlainGemm<T>& gemm, std::int64_t k, std::int64_t column) {
    first_k = k;
    first_column = column;
    depth = std::min(kDepth, gemm.k - k);
    columns = std::min(kColumns, gemm.n - column);
    if (columns < kColumns) std::fill_n(values.begin(), depth, Row{});
    if (gemm.transposes_b) {
      for (std::int64_t c = 0; c < columns; ++c) {
        const T* line = gemm.b + ((column + c) * gemm.k) + k;
        for (std::int64_t t = 0; t < depth; ++t) values[t][c] = line[t];
      }
      return;
    }
    for (std::int64_t t = 0; t < depth; ++t) {
      const T* row = gemm.b + ((k + t) * gemm.n) + column;
      // A copy of a fixed size becomes a few vector moves.
      if (columns == kColumns) {
        std::copy_n(row, kColumns, values[t].begin());
      } else {
        std::copy_n(row, columns, values[t].begin());
      }
    }
  }

  alignas(64) std::array<Row, kDepth> values;
  std::int64_t first_k;
  std::int64_t first_column;
  /// How many rows (values of K) and columns of b the panel really holds.
  std::int64_t depth;
  std::int64_t columns;
};

/// Multiplies kRows rows of a by the panel, and adds the result to out.
template <std::int64_t kRows, typename T>
void add_tile(const PlainGemm<T>& gemm, const Panel<T>& panel, std::int64_t first_row) {
  constexpr hn::ScalableTag<T> kTag;
  const std::int64_t row_stride = gemm.transposes_a ? 1 : gemm.k;
  const std::int64_t k_stride = gemm.transposes_a ? gemm.m : 1;
  const T* a = gemm.a + (first_row * row_stride) + (panel.first_k * k_stride);
  T* out = gemm.out + (first_row * gemm.n) + panel.first_column;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's functions are not built for this target.
  hn::Vec<decltype(kTag)> accumulators[kRows][kTileVectors];
  for (auto& row : accumulators) {
    for (auto& accumulator : row) accumulator = hn::Zero(kTag);
  }
  for (std::int64_t t = 0; t < panel.depth; ++t) {
    for (std::int64_t r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(kTag, a[(r * row_stride) + (t * k_stride)]);
      for (std::int64_t v = 0; v < kTileVectors; ++v) {
        accumulators[r][v] =
            hn::MulAdd(factor, hn::Load(kTag, &panel.values[t][v * kLanes<T>]), accumulators[r][v]);
      }
    }
  }
  // The tile goes through a buffer, because out may have fewer columns left than a panel has.
  alignas(64) std::array<typename Panel<T>::Row, kRows> tile;
  for (std::int64_t r = 0; r < kRows; ++r) {
    for (std::int64_t v = 0; v < kTileVectors; ++v) {
      hn::Store(accumulators[r][v], kTag, &tile[r][v * kLanes<T>]);
    }
  }
  const std::int64_t columns = panel.columns;
  for (std::int64_t r = 0; r < kRows; ++r, out += gemm.n) {
    std::int64_t c = 0;
    for (; c + kLanes<T> <= columns; c += kLanes<T>) {
      hn::StoreU(hn::Add(hn::LoadU(kTag, out + c), hn::Load(kTag, &tile[r][c])), kTag, out + c);
    }
    for (; c < columns; ++c) out[c] += tile[r][c];
  }
}

template <typename T>
void add_by_panels(const PlainGemm<T>& gemm) {
  Panel<T> panel;
  for (std::int64_t k = 0; k < gemm.k; k += Panel<T>::kDepth) {
    for (std::int64_t column = 0; column < gemm.n; column += Panel<T>::kColumns) {
      panel.load(gemm, k, column);
      std::int64_t row = 0;
      for (; row + kTileRows <= gemm.m; row += kTileRows) add_tile<kTileRows>(gemm, panel, row);
      for (; row + 2 <= gemm.m; row += 2) add_tile<2>(gemm, panel, row);
      if (row < gemm.m) add_tile<1>(gemm, panel, row);
    }
  }
}

void add_in_float64(const Float64Gemm& gemm) { add_by_panels(gemm); }

/// The result is NaN if any value is. Magnitudes have the order of their bits, and a maximum of
/// integers can be vectorised.
double largest_magnitude(const double* values, std::int64_t count) {
  std::int64_t largest = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    largest = std::max(largest, std::bit_cast<std::int64_t>(values[i]) & INT64_MAX);
  }
  return std::bit_cast<double>(largest);
}

/// Scales the values to at most 1. Tiny values are raised, so that no product of two underflows.
void narrow(const double* values, std::int64_t count, double largest, float* narrowed) {
  constexpr hn::ScalableTag<double> kDoubles;
  constexpr hn::Rebind<float, decltype(kDoubles)> kFloats;
  constexpr double kLeast = 0x1p-60;
  const double scale = 1 / largest;
  std::int64_t i = 0;
  for (; i + kLanes<double> <= count; i += kLanes<double>) {
    const auto x = hn::LoadU(kDoubles, values + i);
    const auto size =
        hn::Max(hn::Mul(hn::Abs(x), hn::Set(kDoubles, scale)), hn::Set(kDoubles, kLeast));
    const auto scaled = hn::IfThenZeroElse(hn::Eq(x, hn::Zero(kDoubles)), hn::CopySign(size, x));
    hn::StoreU(hn::DemoteTo(kFloats, scaled), kFloats, narrowed + i);
  }
  for (; i < count; ++i) {
    const double size = values[i] == 0 ? 0 : std::max(std::abs(values[i]) * scale, kLeast);
    narrowed[i] = static_cast<float>(std::copysign(size, values[i]));
  }
}

void add_in_float32(const Float64Gemm& gemm) {
  const std::int64_t a_size = gemm.m * gemm.k;
  const std::int64_t b_size = gemm.k * gemm.n;
  const std::int64_t out_size = gemm.m * gemm.n;
  const double a_largest = largest_magnitude(gemm.a, a_size);
  const double b_largest = largest_magnitude(gemm.b, b_size);
  const double scale = a_largest * b_largest;
  // Operands that are 0, not finite or at the ends of float64's range cannot be scaled.
  if (!std::isnormal(a_largest) || !std::isnormal(b_largest) || !std::isnormal(scale)) {
    add_in_float64(gemm);
    return;
  }
  const auto buffer = hwy::AllocateAligned<float>(a_size + b_size + out_size);
  if (!buffer) throw std::bad_alloc();
  float* a = buffer.get();
  float* b = a + a_size;
  float* sums = b + b_size;
  narrow(gemm.a, a_size, a_largest, a);
  narrow(gemm.b, b_size, b_largest, b);
  std::fill_n(sums, out_size, 0);
  add_by_panels<float>({a, b, sums, gemm.m, gemm.n, gemm.k, gemm.transposes_a, gemm.transposes_b});
  double* out = gemm.out;
  for (std::int64_t i = 0; i < out_size; ++i) out[i] += scale * sums[i];
}

/// exp(x) = 2^n exp(r), where n is the integer nearest to x / log 2, and so |r| < 0.35. The Taylor
/// series of exp(r) then needs 13 terms for a relative error of about 2^-52. Needs |x| < 700.
hn::Vec<hn::ScalableTag<double>> exponential_of(hn::Vec<hn::ScalableTag<double>> x) {
  constexpr hn::ScalableTag<double> kDoubles;
  constexpr hn::ScalableTag<std::uint64_t> kBits;
  // Adding this rounds to an integer, and leaves that integer in the sum's low bits.
  const auto rounder = hn::Set(kDoubles, 0x1.8p52);
  const auto rounded = hn::MulAdd(x, hn::Set(kDoubles, std::numbers::log2e), rounder);
  const auto n = hn::Sub(rounded, rounder);
  // log 2 is split in two, so that n times the first part is exact.
  constexpr double kLn2High = 0x1.62e42feep-1;  // NOLINT(modernize-use-std-numbers)
  constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  const auto r = hn::NegMulAdd(n, hn::Set(kDoubles, kLn2Low),
                               hn::NegMulAdd(n, hn::Set(kDoubles, kLn2High), x));
  constexpr int kDegree = 12;
  static constexpr std::array<double, kDegree + 1> kCoefficients = [] {
    std::array<double, kDegree + 1> inverse_factorials{1};
    for (int i = 1; i <= kDegree; ++i) inverse_factorials[i] = inverse_factorials[i - 1] / i;
    return inverse_factorials;
  }();
  // The even and the odd powers form two short chains, which the processor overlaps.
  const auto r_squared = hn::Mul(r, r);
  auto even = hn::Set(kDoubles, kCoefficients[kDegree]);
  auto odd = hn::Zero(kDoubles);
  for (int i = kDegree - 2; i >= 0; i -= 2) {
    even = hn::MulAdd(even, r_squared, hn::Set(kDoubles, kCoefficients[i]));
    odd = hn::MulAdd(odd, r_squared, hn::Set(kDoubles, kCoefficients[i + 1]));
  }
  const auto exponent = hn::ShiftLeft<52>(hn::BitCast(kBits, rounded));
  return hn::BitCast(kDoubles, hn::Add(hn::BitCast(kBits, hn::MulAdd(r, odd, even)), exponent));
}

void exponentiate_by_vectors(double* values, std::int64_t count) {
  constexpr hn::ScalableTag<double> kDoubles;
  std::int64_t i = 0;
  for (; i + kLanes<double> <= count; i += kLanes<double>) {
    const auto x = hn::LoadU(kDoubles, values + i);
    // A NaN fails this test too.
    if (!hn::AllTrue(kDoubles, hn::Lt(hn::Abs(x), hn::Set(kDoubles, 700)))) break;
    hn::StoreU(exponential_of(x), kDoubles, values + i);
  }
  for (; i < count; ++i) values[i] = std::exp(values[i]);
}

}  // namespace
}  // namespace twinrank::validate::references::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrank::validate::references {

HWY_EXPORT(add_in_float64);
HWY_EXPORT(add_in_float32);
HWY_EXPORT(exponentiate_by_vectors);

void exponentiate(std::span<double> values) {
  HWY_DYNAMIC_DISPATCH(exponentiate_by_vectors)(values.data(), std::ssize(values));
}

void accumulate_float64_gemm(const Float64Gemm& gemm) {
  HWY_DYNAMIC_DISPATCH(add_in_float64)(gemm);
}

void accumulate_rough_gemm(const Float64Gemm& gemm) { HWY_DYNAMIC_DISPATCH(add_in_float32)(gemm); }

}  // namespace twinrank::validate::references
#endif
