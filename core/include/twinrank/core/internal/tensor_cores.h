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

/// The K of one FP8 instruction, which the hardware sums in one block.
constexpr int kFloat8MmaTerms = 32;

/// In an MMA fragment, four threads share a row of the probabilities P, and hold two consecutive
/// keys each in turn. So attention on tensor cores sums a row of P as four partial sums.
constexpr int kRowSumChains = 4;

struct TensorCores {
  /// The model for a GEMM of these operands. Returns nullopt if the GEMM uses plain IEEE float32
  /// operations instead: in the `portable` arithmetic, for float32 operands, for different types
  /// unless both are FP8, and for FP8 on Ampere, whose tensor cores lack it.
  static std::optional<TensorCores> of(Arithmetic arithmetic, DType a, DType b);

  /// The exponent of the smallest normal operand, which is 1 - bias. The hardware aligns subnormal
  /// operands by this exponent too.
  static int least_exponent_of(DType dtype) {
    return 2 - (1 << (format_of(dtype).exponent_bits - 1));
  }
  int least_a_exponent() const { return least_exponent_of(a_dtype); }
  int least_b_exponent() const { return least_exponent_of(b_dtype); }

  /// c + dot(a, b) for one block: at most `block_terms` pairs, already rounded to their types.
  float add_block(std::span<const float> a, std::span<const float> b, float c) const;
  /// c + dot(a, b) for any K, block after block. K = 0 counts as one empty block.
  float dot(std::span<const float> a, std::span<const float> b, float c) const;

  DType a_dtype;
  DType b_dtype;
  /// How many products the hardware aligns and adds in one step.
  int block_terms;
  /// How many bits of each product are kept below the block's largest exponent.
  int fraction_bits;
  /// A block's alignment exponent is never below this value.
  int least_block_exponent;
  /// How many fraction bits a block's result keeps.
  int result_fraction_bits = 23;
};

}  // namespace twinrank::internal
