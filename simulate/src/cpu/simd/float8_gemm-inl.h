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

/// One block of B, 32 values of k by up to kStripColumns columns, and one row of A at a time.
class Float8Block {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): each buffer is filled before its use.
  Float8Block(const BlockGemm& gemm, const TensorCores& tensor_cores, std::int64_t first_k)
      : gemm_(gemm),
        tensor_cores_(tensor_cores),
        first_k_(first_k),
        terms_(std::min(kFloat8Terms, gemm.k - first_k)) {
    for (std::int64_t k = 0; k < kFloat8Terms; k += 2) {
      for (std::int64_t j = 0; j < gemm.extent.columns; j += kLanes) {
        const Ints pair =
            hn::Or(hn::And(split_b(k, j), ints(0xffff)), hn::ShiftLeft<16>(split_b(k + 1, j)));
        hn::StoreU(pair, IntTag(), &b_exponents_[(k / 2 * kStripColumns) + j]);
      }
    }
  }

  void add_to_row(std::int64_t row) {
    load_a_row(row);
    std::int64_t j = 0;
    for (; gemm_.extent.columns - j > 3 * kLanes; j += 4 * kLanes) add_to_vectors<4>(row, j);
    for (; j < gemm_.extent.columns; j += kLanes) add_to_vectors<1>(row, j);
  }

 private:
  /// Splits one vector of B into its positive part and its negative part, both as magnitudes, and
  /// returns its exponents. Positions outside B are zeros, which do not change a sum.
  HWY_INLINE Ints split_b(std::int64_t k, std::int64_t j) {
    const auto present = hn::FirstN(Tag(), std::min(kLanes, gemm_.extent.columns - j));
    const Vector b =
        k < terms_ ? hn::IfThenElseZero(present, load(gemm_.b.row(first_k_ + k) + j)) : splat(0);
    store(hn::Max(b, splat(0)), &b_parts_[(2 * k * kStripColumns) + j]);
    store(hn::Max(hn::Neg(b), splat(0)), &b_parts_[(((2 * k) + 1) * kStripColumns) + j]);
    return exponents_of(b, tensor_cores_.least_b_exponent());
  }

  void load_a_row(std::int64_t row) {
    std::array<std::int16_t, kFloat8Terms>
        halves;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const hn::Rebind<std::int16_t, Tag> narrow_tag;
    for (std::int64_t k = 0; k < kFloat8Terms; k += kLanes) {
      const auto present = hn::FirstN(Tag(), std::clamp<std::int64_t>(terms_ - k, 0, kLanes));
      const Vector a = k < terms_
                           ? hn::IfThenElseZero(present, load(gemm_.a.row(row) + first_k_ + k))
                           : splat(0);
      store(hn::Abs(a), &a_magnitudes_[k]);
      const Ints is_negative = hn::ShiftRight<31>(hn::BitCast(IntTag(), a));
      const Ints positive_part = hn::Mul(hn::Iota(IntTag(), k), ints(2 * kStripColumns));
      hn::StoreU(hn::Or(positive_part, hn::And(is_negative, ints(kStripColumns))), IntTag(),
                 &same_sign_parts_[k]);
      const Ints exponents = exponents_of(a, tensor_cores_.least_a_exponent());
      hn::StoreU(hn::DemoteTo(narrow_tag, exponents), narrow_tag, &halves[k]);
    }
    std::memcpy(a_exponents_.data(), halves.data(), sizeof halves);
  }

  /// Starts both accumulators at 2^23 times the last bit that is kept, and adds C to the one of its
  /// sign. Returns false if the block has an infinity or a NaN.
  template <int kVectors>
  HWY_INLINE bool start(const float* c, std::int64_t column, Registers<kVectors>& positive,
                        Registers<kVectors>& negative) const {
    const TensorCoreBlock exponents{.a_exponents = a_exponents_.data(),
                                    .b_exponents = b_exponents_.data()};
    Ints largest_of_all = ints(0);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Vector sum = load(c + (v * kLanes));
      const Ints largest = largest_exponent<kFloat8Terms>(exponents, column + (v * kLanes), sum);
      largest_of_all = hn::Max(largest_of_all, largest);
      // Only a block of zeros is below the fast range.
      const Vector offset = two_to_the(hn::Add(hn::Max(largest, ints(kMinFastExponent)),
                                               ints(23 - tensor_cores_.fraction_bits)));
      positive[v] = hn::Add(offset, hn::Max(sum, splat(0)));
      negative[v] = hn::Add(offset, hn::Max(hn::Neg(sum), splat(0)));
    }
    return hn::AllTrue(IntTag(), hn::Lt(largest_of_all, ints(-kMinFastExponent)));
  }

  template <int kVectors>
  HWY_INLINE void add_to_vectors(std::int64_t row, std::int64_t column) const {
    float* c = gemm_.c.row(row) + column;
    Registers<kVectors> positive;
    Registers<kVectors> negative;
    if (HWY_UNLIKELY(!start(c, column, positive, negative))) {
      add_float8_block_by_column(gemm_, tensor_cores_, first_k_, row,
                                 {column, column + (kVectors * kLanes)});
      return;
    }
#pragma GCC unroll 4
    for (std::int64_t k = 0; k < kFloat8Terms; ++k) {
      const Vector a = splat(a_magnitudes_[k]);
      const float* same_sign = &b_parts_[column + same_sign_parts_[k]];
      const float* other_sign = &b_parts_[column + (same_sign_parts_[k] ^ kStripColumns)];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        positive[v] = fused(a, load(same_sign + (v * kLanes)), positive[v]);
        negative[v] = fused(a, load(other_sign + (v * kLanes)), negative[v]);
      }
    }
    // The difference is exact, and clearing its low mantissa bits truncates it.
    const Vector kept = hn::BitCast(Tag(), ints(-(1 << (23 - tensor_cores_.result_fraction_bits))));
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      store(hn::And(hn::Sub(positive[v], negative[v]), kept), c + (v * kLanes));
    }
  }

  const BlockGemm& gemm_;
  TensorCores tensor_cores_;
  std::int64_t first_k_;
  std::int64_t terms_;
  HWY_ALIGN std::array<float, kFloat8Terms> a_magnitudes_;
  /// For each k, the offset in `b_parts_` of the part whose products with A's element are positive.
  HWY_ALIGN std::array<std::int32_t, kFloat8Terms> same_sign_parts_;
  HWY_ALIGN std::array<std::int32_t, kFloat8Terms / 2> a_exponents_;
  /// [k, positive part or negative part, column]
  HWY_ALIGN std::array<float, kFloat8Terms * 2 * kStripColumns> b_parts_;
  HWY_ALIGN std::array<std::int32_t, kFloat8Terms / 2 * kStripColumns> b_exponents_;
};

/// Never inlined, so that the compiler cannot move its arithmetic past a change of rounding mode.
HWY_NOINLINE inline void add_float8_block(const BlockGemm& gemm, const TensorCores& tensor_cores,
                                          std::int64_t first_k) {
  Float8Block block(gemm, tensor_cores, first_k);
  for (std::int64_t row = 0; row < gemm.extent.rows; ++row) block.add_to_row(row);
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
