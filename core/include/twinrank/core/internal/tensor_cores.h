#pragma once

// A scalar, bit-exact model of how NVIDIA's tensor cores accumulate, from Khattak and Mikaitis
// (arXiv:2512.07004). docs/arithmetic.md states the steps, and which of them were measured.

#include <optional>
#include <span>

#include "twinrank/core/arithmetic.h"
#include "twinrank/core/dtype.h"

namespace twinrank::internal {

/// The K of one MMA (matrix multiply-accumulate) instruction, which the hardware sums in one block
/// or two. Causal attention skips masked query-key pairs in squares of this side.
constexpr int kMmaTerms = 16;

/// In an MMA fragment, four threads share a row of the probabilities P, and hold two consecutive
/// keys each in turn. So attention on tensor cores sums a row of P as four partial sums.
constexpr int kRowSumChains = 4;

struct TensorCores {
  /// The model for a GEMM whose operands are float32, bfloat16 or float16. Returns nullopt if the
  /// GEMM uses plain IEEE float32 operations instead: in the `portable` arithmetic, for float32
  /// operands, and for operands of different types.
  static std::optional<TensorCores> of(Arithmetic arithmetic, DType a, DType b);

  /// The exponent of the smallest normal operand, which is 1 - bias. The hardware aligns subnormal
  /// operands by this exponent too.
  int least_operand_exponent() const { return 2 - (1 << (format_of(operands).exponent_bits - 1)); }

  /// c + dot(a, b) for one block: at most `block_terms` pairs, already rounded to `operands`.
  float add_block(std::span<const float> a, std::span<const float> b, float c) const;
  /// c + dot(a, b) for any K, block after block. K = 0 counts as one empty block.
  float dot(std::span<const float> a, std::span<const float> b, float c) const;

  DType operands;
  /// How many products the hardware aligns and adds in one step.
  int block_terms;
  /// How many bits of each product are kept below the block's largest exponent.
  int fraction_bits;
  /// A block's alignment exponent is never below this value.
  int least_block_exponent;
};

}  // namespace twinrank::internal
