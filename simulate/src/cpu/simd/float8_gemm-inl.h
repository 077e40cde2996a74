// An FP8 GEMM that gives the bits of Hopper's wgmma, which adds blocks of 32 products. It aligns a
// block's terms to their largest exponent, truncates each to 13 fraction bits, and truncates their
// sum to 13 fraction bits too.
//
// Here the CPU's own adder does the truncating. A float32 accumulator starts at a power of two
// whose ulp is the last bit that the block keeps. While the CPU rounds toward zero, a fused
// multiply-add of a positive product then drops exactly the bits that wgmma drops. Negative
// products go to a second accumulator as magnitudes, so each product costs two instructions.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_FLOAT8_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_FLOAT8_GEMM_INL_H
#undef TWINRANK_SIMD_FLOAT8_GEMM_INL_H
#else
#define TWINRANK_SIMD_FLOAT8_GEMM_INL_H
#endif

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstring>

#include "cpu/simd/tensor_core_gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

constexpr std::int64_t kFloat8Terms = internal::kFloat8MmaTerms;

/// The slow path, for one block of one row of C: calls the scalar model once for each column.
HWY_NOINLINE inline void add_float8_block_by_column(const BlockGemm& gemm,
                                                    const TensorCores& tensor_cores,
                                                    std::int64_t first_k, std::int64_t row,
                                                    TokenRange columns) {
  const auto terms = static_cast<std::size_t>(std::min(kFloat8Terms, gemm.k - first_k));
  std::array<float, kFloat8Terms> b{};
  for (std::int64_t j = columns.first; j < std::min(columns.end, gemm.extent.columns); ++j) {
    for (std::size_t k = 0; k < terms; ++k) b[k] = gemm.b.row(first_k)[(k * gemm.b.stride) + j];
    float& sum = gemm.c.row(row)[j];
    sum = tensor_cores.add_block({gemm.a.row(row) + first_k, terms}, {b.data(), terms}, sum);
  }
}

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

/// The scalar targets have no fast path.
inline void add_float8_block(const BlockGemm& gemm, const TensorCores& tensor_cores,
                             std::int64_t first_k) {
  for (std::int64_t row = 0; row < gemm.extent.rows; ++row) {
    add_float8_block_by_column(gemm, tensor_cores, first_k, row, {0, gemm.extent.columns});
  }
}

#else

/// FP8 exponents are kept in bytes, with this bias. A zero's byte is 0, so the two bytes of a
/// product with a zero add up to less than those of any other product.
constexpr int kFloat8ExponentBias = 64;
/// The bytes of four consecutive k share an int32.
constexpr std::int64_t kFloat8Quads = kFloat8Terms / 4;

/// The biased exponent of each lane, which is `least` for subnormals. That of an infinity or a NaN
/// does not matter, because the block's sum is then not finite whatever its alignment.
HWY_INLINE Ints float8_exponents(Vector x, int least) {
  const Ints magnitude = hn::BitCast(IntTag(), hn::Abs(x));
  const Ints exponent = hn::Sub(hn::ShiftRight<23>(magnitude), ints(127 - kFloat8ExponentBias));
  return hn::IfThenZeroElse(hn::Eq(magnitude, ints(0)),
                            hn::Max(exponent, ints(least + kFloat8ExponentBias)));
}

/// The magnitudes of the positive lanes, and zeros for the others. The lanes are compared as
/// integers, so that on every target a NaN survives, here or in the part of -x.
HWY_INLINE Vector positive_part(Vector x) {
  const Ints bits = hn::BitCast(IntTag(), x);
  return hn::BitCast(Tag(), hn::Max(bits, ints(0)));
}

/// The address `bytes` past `start`. The empty asm keeps it in a register of its own. Otherwise the
/// compiler repeats the addition in each multiply-add's operand, which Intel's CPUs then issue as
/// two instructions.
HWY_INLINE const float* floats_at(const float* start, std::uint32_t bytes) {
  const std::byte* address = reinterpret_cast<const std::byte*>(start) + bytes;
  asm("" : "+r"(address));
  return reinterpret_cast<const float*>(address);
}

/// One block of B, 32 values of k by up to kStripColumns columns, and the same k of A.
class Float8Block {
 public:
  /// Rows of A are prepared this many at a time, so that their cache misses overlap.
  static constexpr std::int64_t kBatchRows = 8;

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): each buffer is filled before its use.
  Float8Block(const BlockGemm& gemm, const TensorCores& tensor_cores, std::int64_t first_k)
      : gemm_(gemm),
        tensor_cores_(tensor_cores),
        b_(gemm.b.from(first_k)),
        least_a_exponent_(tensor_cores.least_a_exponent()),
        least_b_exponent_(tensor_cores.least_b_exponent()),
        first_k_(first_k),
        terms_(std::min(kFloat8Terms, gemm.k - first_k)) {
    for (std::int64_t k = 0; k < kFloat8Terms; k += 4) {
      for (std::int64_t j = 0; j < gemm.extent.columns; j += kLanes) {
        const Ints low = hn::Or(split_b(k, j), hn::ShiftLeft<8>(split_b(k + 1, j)));
        const Ints high = hn::Or(split_b(k + 2, j), hn::ShiftLeft<8>(split_b(k + 3, j)));
        hn::StoreU(hn::Or(low, hn::ShiftLeft<16>(high)), IntTag(),
                   &b_exponents_[(k / 4 * kStripColumns) + j]);
      }
    }
  }

  void add_to_rows(std::int64_t first_row, std::int64_t rows) {
    for (std::int64_t r = 0; r < rows; ++r) load_a_row(first_row + r, a_rows_[r]);
    for (std::int64_t r = 0; r < rows; ++r) {
      std::int64_t j = 0;
      for (; gemm_.extent.columns - j > 3 * kLanes; j += 4 * kLanes) {
        add_to_vectors<4>(a_rows_[r], first_row + r, j);
      }
      for (; j < gemm_.extent.columns; j += kLanes) add_to_vectors<1>(a_rows_[r], first_row + r, j);
    }
  }

 private:
  /// The distance in `b_parts_` from a positive part to its negative part.
  static constexpr std::uint32_t kPartBytes = kStripColumns * sizeof(float);

  struct RowOfA {
    HWY_ALIGN std::array<float, kFloat8Terms> magnitudes;
    /// For each k, the offset in bytes of the part of B whose products with A's element are
    /// positive.
    HWY_ALIGN std::array<std::uint32_t, kFloat8Terms> same_sign_parts;
    HWY_ALIGN std::array<std::uint8_t, kFloat8Terms> exponents;
  };

  /// Splits one vector of B into its positive part and its negative part, both as magnitudes, and
  /// returns its exponents. Past the end of K it is zeros, which do not change a sum.
  HWY_INLINE Ints split_b(std::int64_t k, std::int64_t j) {
    const Vector b = k < terms_ ? load(b_.row(k) + j) : splat(0);
    store(positive_part(b), &b_parts_[(2 * k * kStripColumns) + j]);
    store(positive_part(hn::Neg(b)), &b_parts_[(((2 * k) + 1) * kStripColumns) + j]);
    return float8_exponents(b, least_b_exponent_);
  }

  HWY_INLINE void load_a_row(std::int64_t row, RowOfA& to) const {
    const hn::Rebind<std::uint8_t, Tag> byte_tag;
    const hn::RebindToUnsigned<Tag> offset_tag;
    const float* from = gemm_.a.row(row) + first_k_;
    if (HWY_UNLIKELY(terms_ < kFloat8Terms)) {
      to.magnitudes.fill(0);
      std::copy_n(from, terms_, to.magnitudes.begin());
      from = to.magnitudes.data();
    }
#pragma GCC unroll 8
    for (std::int64_t k = 0; k < kFloat8Terms; k += kLanes) {
      const Vector a = load(from + k);
      store(hn::Abs(a), &to.magnitudes[k]);
      const Ints is_negative = hn::ShiftRight<31>(hn::BitCast(IntTag(), a));
      const Ints positive_parts = hn::Mul(hn::Iota(IntTag(), k), ints(2 * kPartBytes));
      const Ints parts = hn::Or(positive_parts, hn::And(is_negative, ints(kPartBytes)));
      hn::StoreU(hn::BitCast(offset_tag, parts), offset_tag, &to.same_sign_parts[k]);
      hn::StoreU(hn::DemoteTo(byte_tag, float8_exponents(a, least_a_exponent_)), byte_tag,
                 &to.exponents[k]);
    }
  }

  /// 2 to the largest exponent of each column's products. If all of them are zeros, it is below
  /// every sum of FP8 products but 0.
  HWY_INLINE Vector largest_power(const RowOfA& a, std::int64_t column) const {
    const hn::Repartition<std::uint8_t, Tag> bytes;
    auto largest = hn::Undefined(bytes);
#pragma GCC unroll 8
    for (std::int64_t quad = 0; quad < kFloat8Quads; ++quad) {
      std::int32_t of_a = 0;
      std::memcpy(&of_a, &a.exponents[4 * quad], sizeof of_a);
      const Ints of_b = hn::LoadU(IntTag(), &b_exponents_[(quad * kStripColumns) + column]);
      const auto sums = hn::Add(hn::BitCast(bytes, ints(of_a)), hn::BitCast(bytes, of_b));
      largest = quad == 0 ? sums : hn::Max(largest, sums);
    }
    // Gather the largest of each int32's bytes in its lowest.
    const auto words = [](auto x) HWY_ATTR { return hn::BitCast(IntTag(), x); };
    largest = hn::Max(largest, hn::BitCast(bytes, hn::ShiftRight<16>(words(largest))));
    largest = hn::Max(largest, hn::BitCast(bytes, hn::ShiftRight<8>(words(largest))));
    return two_to_the(hn::Sub(hn::And(words(largest), ints(0xff)), ints(2 * kFloat8ExponentBias)));
  }

  template <int kVectors>
  HWY_INLINE void add_to_vectors(const RowOfA& a, std::int64_t row, std::int64_t column) const {
    float* c = gemm_.c.row(row) + column;
    Registers<kVectors> positive;
    Registers<kVectors> negative;
    // Both accumulators start at 2^23 times the last bit that is kept, and C joins that of its
    // sign.
    const Vector to_offset = two_to_the(ints(23 - tensor_cores_.fraction_bits));
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Vector sum = load(c + (v * kLanes));
      const Vector power = hn::Max(largest_power(a, column + (v * kLanes)),
                                   hn::And(sum, splat(portable::infinity())));
      positive[v] = fused(power, to_offset, positive_part(sum));
      negative[v] = fused(power, to_offset, positive_part(hn::Neg(sum)));
    }
    const float* parts = &b_parts_[column];
#pragma GCC unroll 8
    for (std::int64_t k = 0; k < kFloat8Terms; ++k) {
      const Vector magnitude = splat(a.magnitudes[k]);
      const std::uint32_t offset = a.same_sign_parts[k];
      const float* same_sign = floats_at(parts, offset);
      const float* other_sign = floats_at(parts, offset ^ kPartBytes);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        positive[v] = fused(magnitude, load(same_sign + (v * kLanes)), positive[v]);
        negative[v] = fused(magnitude, load(other_sign + (v * kLanes)), negative[v]);
      }
    }
    if (HWY_UNLIKELY(!try_to_store(positive, negative, c))) {
      add_float8_block_by_column(gemm_, tensor_cores_, first_k_, row,
                                 {column, column + (kVectors * kLanes)});
    }
  }

  /// Returns false and leaves C alone if the block has an infinity or a NaN. Splitting by sign
  /// multiplies an infinity by zeros, so only the scalar model can tell which of them results.
  template <int kVectors>
  HWY_INLINE bool try_to_store(const Registers<kVectors>& positive,
                               const Registers<kVectors>& negative, float* c) const {
    // The difference is exact, and clearing its low mantissa bits truncates it.
    Registers<kVectors> sums;
    Vector total = splat(0);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = hn::Sub(positive[v], negative[v]);
      total = v == 0 ? sums[v] : hn::Add(total, sums[v]);
    }
    if (!hn::AllTrue(Tag(), hn::IsFinite(total))) return false;
    const Vector kept = hn::BitCast(Tag(), ints(-(1 << (23 - tensor_cores_.result_fraction_bits))));
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) store(hn::And(sums[v], kept), c + (v * kLanes));
    return true;
  }

  const BlockGemm& gemm_;
  TensorCores tensor_cores_;
  FloatTile b_;
  int least_a_exponent_;
  int least_b_exponent_;
  std::int64_t first_k_;
  std::int64_t terms_;
  std::array<RowOfA, kBatchRows> a_rows_;
  /// [k, positive part or negative part, column]
  HWY_ALIGN std::array<float, kFloat8Terms * 2 * kStripColumns> b_parts_;
  HWY_ALIGN std::array<std::int32_t, kFloat8Quads * kStripColumns> b_exponents_;
};

/// Never inlined, so that the compiler cannot move its arithmetic past a change of rounding mode.
HWY_NOINLINE inline void add_float8_block(const BlockGemm& gemm, const TensorCores& tensor_cores,
                                          std::int64_t first_k) {
  Float8Block block(gemm, tensor_cores, first_k);
  for (std::int64_t row = 0; row < gemm.extent.rows; row += Float8Block::kBatchRows) {
    block.add_to_rows(row, std::min(Float8Block::kBatchRows, gemm.extent.rows - row));
  }
}

#endif

inline void float8_gemm(const BlockGemm& gemm, const TensorCores& tensor_cores) {
  start_accumulators(gemm);
  const int callers_rounding = std::fegetround();
  std::fesetround(FE_TOWARDZERO);
  for (std::int64_t first_k = 0; first_k < gemm.k; first_k += kFloat8Terms) {
    add_float8_block(gemm, tensor_cores, first_k);
  }
  std::fesetround(callers_rounding);
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
