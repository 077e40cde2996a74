// A GEMM that gives the bits of NVIDIA's tensor cores. A 64 x 64 chunk of B is copied, with its
// exponents, into a buffer that stays in the L1 cache. Each row of A is then multiplied by the
// chunk.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_TENSOR_CORE_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_TENSOR_CORE_GEMM_INL_H
#undef TWINRANK_SIMD_TENSOR_CORE_GEMM_INL_H
#else
#define TWINRANK_SIMD_TENSOR_CORE_GEMM_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "cpu/simd/convert-inl.h"
#include "cpu/simd/tensor_core_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// One chunk of B: 64 values of k from `first`, by up to kStripColumns columns from `column`.
/// `first` is negative if the GEMM's K range starts in the middle of an MMA instruction. Positions
/// outside the K range are filled with zeros, which do not change a sum.
class TensorCoreChunk {
 public:
  static constexpr std::int64_t kChunkK = 64;

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): each buffer is filled before its use.
  TensorCoreChunk(const BlockGemm& gemm, const TensorCores& tensor_cores, std::int64_t first,
                  std::int64_t column)
      : gemm_(gemm),
        tensor_cores_(tensor_cores),
        first_(first),
        column_(column),
        columns_(std::min(kStripColumns, gemm.extent.columns - column)),
        present_(within({0, gemm.k})),
        end_(std::max<std::int64_t>(instruction_end(present_.end), internal::kMmaTerms)) {
    for (std::int64_t k = 0; k < end_; k += 2) load_b_pair(k);
  }

  /// Accumulates one row of A times this chunk into C, in blocks of `kBlockTerms` along K.
  template <int kBlockTerms>
  void add_to_row(std::int64_t row) {
    const TokenRange visible = visible_k(row);
    if (visible.empty() && gemm_.k > 0) return;
    load_a_row(row, visible);
    const std::int64_t end = std::max<std::int64_t>(instruction_end(visible.end), 1);
    float* sums = gemm_.c.row(row) + column_;
    for (std::int64_t k = visible.first / internal::kMmaTerms * internal::kMmaTerms; k < end;
         k += kBlockTerms) {
      std::int64_t j = 0;
      for (; columns_ - j > 3 * kLanes; j += 4 * kLanes) add_block<kBlockTerms, 4>(k, j, sums + j);
      for (; j < columns_; j += kLanes) add_block<kBlockTerms, 1>(k, j, sums + j);
    }
  }

 private:
  /// Rounds k up to the end of an MMA instruction.
  static std::int64_t instruction_end(std::int64_t k) {
    return (k + internal::kMmaTerms - 1) / internal::kMmaTerms * internal::kMmaTerms;
  }

  /// Converts a range of the GEMM's k to indices in this chunk, clamped to the chunk.
  TokenRange within(TokenRange k) const {
    return {std::clamp<std::int64_t>(k.first - first_, 0, kChunkK),
            std::clamp<std::int64_t>(k.end - first_, 0, kChunkK)};
  }

  /// The k of this chunk that a row sums over.
  TokenRange visible_k(std::int64_t row) const {
    return gemm_.mask ? within(gemm_.mask[row]) : present_;
  }

  template <int kBlockTerms, int kVectors>
  HWY_INLINE void add_block(std::int64_t k, std::int64_t j, float* sums) {
    const TensorCoreBlock block{&a_[k], &a_exponents_[k / 2], &b_[(k * kStripColumns) + j],
                                &b_exponents_[(k / 2 * kStripColumns) + j]};
    if (try_fast_block<kBlockTerms, kVectors>(block, tensor_cores_.fraction_bits, sums)) return;
    add_block_by_column(block, tensor_cores_, sums, std::min(kVectors * kLanes, columns_ - j));
  }

  /// Copies one vector of B into the chunk, and returns its exponents.
  HWY_INLINE Ints copy_b(std::int64_t k, std::int64_t j) {
    Vector b = present_.has(k) ? load(gemm_.b.row(first_ + k) + column_ + j) : splat(0);
    // Clear the padding, whose stale values could force the slow path.
    if (columns_ - j < kLanes) b = hn::IfThenElseZero(hn::FirstN(Tag(), columns_ - j), b);
    store(b, &b_[(k * kStripColumns) + j]);
    return exponents_of(b, tensor_cores_.least_b_exponent());
  }

  /// Copies rows k and k + 1 of B, and packs each column's two exponents into one int32.
  void load_b_pair(std::int64_t k) {
    for (std::int64_t j = 0; j < columns_; j += kLanes) {
      const Ints pair =
          hn::Or(hn::And(copy_b(k, j), ints(0xffff)), hn::ShiftLeft<16>(copy_b(k + 1, j)));
      hn::StoreU(pair, IntTag(), &b_exponents_[(k / 2 * kStripColumns) + j]);
    }
  }

  /// Copies the visible part of a row of A into `a_`, and computes its exponents.
  void load_a_row(std::int64_t row, TokenRange visible) {
    const FloatTile a = gemm_.a;
    if (!gemm_.transpose_a && visible.end - visible.first == kChunkK) {
      std::memcpy(a_.data(), a.row(row) + first_, sizeof a_);
    } else {
      a_.fill(0);
      for (std::int64_t k = visible.first; k < visible.end; ++k) {
        a_[k] = gemm_.transpose_a ? a.row(first_ + k)[row] : a.row(row)[first_ + k];
      }
    }
    if (gemm_.rounds_a) {
      // No operand type is wider than float32, so this buffer holds a row in any format.
      std::array<std::byte, sizeof a_> bytes;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      const StoredTile rounded{tensor_cores_.a_dtype, bytes.data()};
      narrow({a_.data()}, rounded, {1, end_});
      widen(rounded, {a_.data()}, {1, end_});
    }
    std::array<std::int16_t, kChunkK> halves;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const hn::Rebind<std::int16_t, Tag> narrow_tag;
    for (std::int64_t k = 0; k < kChunkK; k += kLanes) {
      const Ints exponents = exponents_of(load(&a_[k]), tensor_cores_.least_a_exponent());
      hn::StoreU(hn::DemoteTo(narrow_tag, exponents), narrow_tag, &halves[k]);
    }
    std::memcpy(a_exponents_.data(), halves.data(), sizeof halves);
  }

  const BlockGemm& gemm_;
  TensorCores tensor_cores_;
  std::int64_t first_;
  std::int64_t column_;
  std::int64_t columns_;
  /// The indices in this chunk that lie within the GEMM's K range.
  TokenRange present_;
  /// The end of the last MMA instruction that overlaps `present_`.
  std::int64_t end_;
  HWY_ALIGN std::array<float, kChunkK> a_;
  HWY_ALIGN std::array<std::int32_t, kChunkK / 2> a_exponents_;
  HWY_ALIGN std::array<float, kChunkK * kStripColumns> b_;
  HWY_ALIGN std::array<std::int32_t, kChunkK / 2 * kStripColumns> b_exponents_;
};

/// Initialises C as `gemm.start` says, and clears the padding of C's rows.
inline void start_accumulators(const BlockGemm& gemm) {
  using enum BlockGemm::Start;
  const auto [rows, columns] = gemm.extent;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t j = 0; j < columns; j += kLanes) {
      float* sums = gemm.c.row(row) + j;
      Vector start = gemm.start == zero ? splat(0) : load(sums);
      if (gemm.start == scaled_c) start = hn::Mul(start, splat(gemm.row_scales[row]));
      store(hn::IfThenElseZero(hn::FirstN(Tag(), std::min(kLanes, columns - j)), start), sums);
    }
  }
}

inline void tensor_core_gemm(const BlockGemm& gemm, const TensorCores& tensor_cores) {
  start_accumulators(gemm);
  for (std::int64_t column = 0; column < gemm.extent.columns; column += kStripColumns) {
    // Chunks start on the boundaries of MMA instructions. K = 0 still runs one chunk of zeros.
    for (std::int64_t first = -gemm.k_offset_in_mma; first <= 0 || first < gemm.k;
         first += TensorCoreChunk::kChunkK) {
      TensorCoreChunk chunk(gemm, tensor_cores, first, column);
      for (std::int64_t row = 0; row < gemm.extent.rows; ++row) {
        if (tensor_cores.block_terms == 8) {
          chunk.add_to_row<8>(row);
        } else {
          chunk.add_to_row<16>(row);
        }
      }
    }
  }
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
