// A product as tensor cores have it. A chunk of the right operand is laid out with its exponents in
// the first-level cache, and the left one's rows pass it one by one.

// Highway includes this file once for each target, so its guard toggles.
#if defined(TWINRANK_SIMD_CORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_CORES_INL_H
#undef TWINRANK_SIMD_CORES_INL_H
#else
#define TWINRANK_SIMD_CORES_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "cpu/simd/convert-inl.h"
#include "cpu/simd/core_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// Terms from `first` on, which is negative where the product's own start within an instruction.
/// Those that the product does not have are zeros, which change no sum.
class CoreChunk {
 public:
  static constexpr std::int64_t kTerms = 64;

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): each buffer is filled before its use.
  CoreChunk(const BlockProduct& product, const TensorCores& cores, std::int64_t first,
            std::int64_t column)
      : product_(product),
        cores_(cores),
        first_(first),
        column_(column),
        columns_(std::min(kStripColumns, product.extent.columns - column)),
        present_(within({0, product.terms})),
        end_(std::max<std::int64_t>(instruction_end(present_.end), internal::kMmaTerms)) {
    for (std::int64_t k = 0; k < end_; k += 2) load_right_pair(k);
  }

  template <int kBlockTerms>
  void add_to_row(std::int64_t row) {
    const Range taken = terms_of(row);
    if (taken.first >= taken.end && product_.terms > 0) return;
    load_left(row, taken);
    const std::int64_t end = std::max<std::int64_t>(instruction_end(taken.end), 1);
    float* sums = product_.c.row(row) + column_;
    for (std::int64_t k = taken.first / internal::kMmaTerms * internal::kMmaTerms; k < end;
         k += kBlockTerms) {
      std::int64_t j = 0;
      for (; columns_ - j > 3 * kLanes; j += 4 * kLanes) add_block<kBlockTerms, 4>(k, j, sums + j);
      for (; j < columns_; j += kLanes) add_block<kBlockTerms, 1>(k, j, sums + j);
    }
  }

 private:
  struct Range {
    bool has(std::int64_t k) const { return k >= first && k < end; }

    std::int64_t first, end;
  };

  static std::int64_t instruction_end(std::int64_t k) {
    return (k + internal::kMmaTerms - 1) / internal::kMmaTerms * internal::kMmaTerms;
  }

  /// From the product's numbering of terms to the chunk's.
  Range within(Range terms) const {
    return {std::clamp<std::int64_t>(terms.first - first_, 0, kTerms),
            std::clamp<std::int64_t>(terms.end - first_, 0, kTerms)};
  }

  Range terms_of(std::int64_t row) const {
    using enum BlockProduct::Terms;
    const std::int64_t diagonal = row + product_.diagonal;
    return within({product_.taken == from_diagonal ? std::max<std::int64_t>(diagonal, 0) : 0,
                   product_.taken == up_to_diagonal ? std::min(diagonal + 1, product_.terms)
                                                    : product_.terms});
  }

  template <int kBlockTerms, int kVectors>
  HWY_INLINE void add_block(std::int64_t k, std::int64_t j, float* sums) {
    const CoreBlock block{&a_[k], &a_exponents_[k / 2], &b_[(k * kStripColumns) + j],
                          &b_exponents_[(k / 2 * kStripColumns) + j]};
    if (try_core_block<kBlockTerms, kVectors>(block, cores_.fraction_bits, sums)) return;
    add_block_by_column(block, cores_, sums, std::min(kVectors * kLanes, columns_ - j));
  }

  HWY_INLINE Ints copy_right(std::int64_t k, std::int64_t j) {
    Vector b = present_.has(k) ? load(product_.b.row(first_ + k) + column_ + j) : splat(0);
    // What the padding holds must not pass for an extreme value.
    if (columns_ - j < kLanes) b = hn::IfThenElseZero(hn::FirstN(Tag(), columns_ - j), b);
    store(b, &b_[(k * kStripColumns) + j]);
    return exponents_of(b, cores_.least_operand_exponent());
  }

  void load_right_pair(std::int64_t k) {
    for (std::int64_t j = 0; j < columns_; j += kLanes) {
      const Ints pair =
          hn::Or(hn::And(copy_right(k, j), ints(0xffff)), hn::ShiftLeft<16>(copy_right(k + 1, j)));
      hn::StoreU(pair, IntTag(), &b_exponents_[(k / 2 * kStripColumns) + j]);
    }
  }

  void load_left(std::int64_t row, Range taken) {
    const Floats a = product_.a;
    if (!product_.transpose_a && taken.end - taken.first == kTerms) {
      std::memcpy(a_.data(), a.row(row) + first_, sizeof a_);
    } else {
      a_.fill(0);
      for (std::int64_t k = taken.first; k < taken.end; ++k) {
        a_[k] = product_.transpose_a ? a.row(first_ + k)[row] : a.row(row)[first_ + k];
      }
    }
    std::array<std::int16_t, kTerms> halves;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    if (product_.rounds_a) {
      const Stored rounded{cores_.operands, reinterpret_cast<std::byte*>(halves.data())};
      narrow({a_.data()}, rounded, {1, end_});
      widen(rounded, {a_.data()}, {1, end_});
    }
    const hn::Rebind<std::int16_t, Tag> narrow_tag;
    for (std::int64_t k = 0; k < kTerms; k += kLanes) {
      const Ints exponents = exponents_of(load(&a_[k]), cores_.least_operand_exponent());
      hn::StoreU(hn::DemoteTo(narrow_tag, exponents), narrow_tag, &halves[k]);
    }
    std::memcpy(a_exponents_.data(), halves.data(), sizeof halves);
  }

  const BlockProduct& product_;
  TensorCores cores_;
  std::int64_t first_;
  std::int64_t column_;
  std::int64_t columns_;
  Range present_;
  /// Of the last instruction.
  std::int64_t end_;
  HWY_ALIGN std::array<float, kTerms> a_;
  HWY_ALIGN std::array<std::int32_t, kTerms / 2> a_exponents_;
  HWY_ALIGN std::array<float, kTerms * kStripColumns> b_;
  HWY_ALIGN std::array<std::int32_t, kTerms / 2 * kStripColumns> b_exponents_;
};

/// It also clears their padding.
inline void start_core_sums(const BlockProduct& product) {
  using enum BlockProduct::Start;
  const auto [rows, columns] = product.extent;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t j = 0; j < columns; j += kLanes) {
      float* sums = product.c.row(row) + j;
      Vector start = product.start == zero ? splat(0) : load(sums);
      if (product.start == scaled_c) start = hn::Mul(start, splat(product.row_scales[row]));
      store(hn::IfThenElseZero(hn::FirstN(Tag(), std::min(kLanes, columns - j)), start), sums);
    }
  }
}

inline void multiply_on_cores(const BlockProduct& product, const TensorCores& cores) {
  start_core_sums(product);
  for (std::int64_t column = 0; column < product.extent.columns; column += kStripColumns) {
    for (std::int64_t first = -product.first_term_place; first <= 0 || first < product.terms;
         first += CoreChunk::kTerms) {
      CoreChunk chunk(product, cores, first, column);
      for (std::int64_t row = 0; row < product.extent.rows; ++row) {
        cores.block_terms == 8 ? chunk.add_to_row<8>(row) : chunk.add_to_row<16>(row);
      }
    }
  }
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
