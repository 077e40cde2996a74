#pragma once

// The plain model of NVIDIA's tensor cores, which is due to Khattak and Mikaitis
// (arXiv:2512.07004). docs/arithmetic.md says which parts of it were measured.

#include <optional>
#include <span>

#include "twinrank/core/arithmetic.h"
#include "twinrank/core/dtype.h"

namespace twinrank::internal {

/// One instruction sums this many products, in one block or two. Attention skips masked pairs in
/// squares of this side.
constexpr int kMmaTerms = 16;

/// Attention sums a row of P in this many chains, as so many threads share it. They take turns of
/// two keys.
constexpr int kRowSumChains = 4;

struct TensorCores {
  /// Nothing for a product that stays `portable`: one that is not of a single 16-bit type.
  static std::optional<TensorCores> of(Arithmetic arithmetic, DType a, DType b);

  /// That of the operands' subnormal numbers too.
  int least_operand_exponent() const { return operands == DType::float16 ? -14 : -126; }

  /// c + a.b, for at most `block_terms` terms, which are values of the operands' type.
  float add_block(std::span<const float> a, std::span<const float> b, float c) const;
  /// The same for any number of terms, block after block. With none there is one empty block.
  float dot(std::span<const float> a, std::span<const float> b, float c) const;

  DType operands;
  int block_terms;
  /// How many bits of each term are kept below a block's largest exponent.
  int fraction_bits;
  int least_block_exponent;
};

}  // namespace twinrank::internal
