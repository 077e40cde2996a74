#pragma once

// FP8 tensors and their two operations, quantising and the scaled GEMM. Like those of ops.h, each
// call checks shapes and queues work, and a misuse throws Fault. docs/arithmetic.md defines every
// result to the bit.

#include <cstdint>
#include <vector>

#include "twinrank/core/tensor.h"

namespace twinrank {

/// Which elements of a matrix share a scale. The names follow PyTorch's ScalingType.
enum class Scaling : std::uint8_t { tensorwise, rowwise, blockwise_1x128, blockwise_128x128 };

/// The shape of the scales of `values` [..., R, C]. In the order of Scaling, it is [], [..., R, 1],
/// [..., R, C / 128] or [..., R / 128, C / 128], with the quotients rounded up.
Shape scales_shape(const Shape& values, Scaling scaling);

/// FP8 values [..., rows, columns] with their float32 scales. An element stands for value * scale.
class Float8Tensor {
 public:
  Float8Tensor() = default;
  Float8Tensor(Tensor values, Tensor scales, Scaling scaling, Site site = Site::current());

  explicit operator bool() const { return static_cast<bool>(values_); }
  const Tensor& values() const { return values_; }
  const Tensor& scales() const { return scales_; }
  Scaling scaling() const { return scaling_; }

 private:
  Tensor values_;
  Tensor scales_;
  Scaling scaling_ = Scaling::tensorwise;
};

/// How to quantise. The setters chain.
class QuantizeOptions {
 public:
  /// `dtype` is float8_e4m3fn or float8_e5m2.
  QuantizeOptions(DType dtype, Scaling scaling) : dtype_(dtype), scaling_(scaling) {}

  /// Rounds each computed scale up to a power of two, so that dividing by it is exact.
  QuantizeOptions& power_of_two_scales(bool rounds_up);
  /// Swaps the last two axes first. Both operands of a scaled GEMM have K as their last axis, so a
  /// backward pass needs transposed copies.
  QuantizeOptions& transpose(bool swaps_axes);
  /// Uses these scales instead of computing them, as delayed scaling does.
  QuantizeOptions& scales(Tensor given);

  DType dtype() const { return dtype_; }
  Scaling scaling() const { return scaling_; }
  bool power_of_two_scales() const { return power_of_two_scales_; }
  bool transpose() const { return transpose_; }
  const Tensor& scales() const { return scales_; }

 private:
  DType dtype_;
  Scaling scaling_;
  bool power_of_two_scales_ = false;
  bool transpose_ = false;
  Tensor scales_;
};

/// Casts x / scale to FP8, for `x` [..., rows, columns]. A computed scale maps the largest
/// magnitude among its elements to the format's largest value.
Float8Tensor quantize(const Tensor& x, const QuantizeOptions& options, Site site = Site::current());

/// value * scale, rounded to `dtype`.
Tensor dequantize(const Float8Tensor& x, DType dtype, Site site = Site::current());

/// The setters chain.
class ScaledMatmulOptions {
 public:
  explicit ScaledMatmulOptions(DType out_dtype = DType::bfloat16) : out_dtype_(out_dtype) {}

  /// Leaves the whole sum in the tensor cores, whose FP8 accumulator has 13 fraction bits, instead
  /// of moving it to float32 every 128 terms. Scales that change along K rule this out.
  ScaledMatmulOptions& fast_accum(bool stays_in_tensor_cores);
  /// Added to every row of the scaled result.
  ScaledMatmulOptions& bias(Tensor values);
  /// A grouped GEMM, as in the experts' forward pass: group i is the next rows[i] rows of `x`. The
  /// weight and the bias then have a leading axis with an entry per group.
  ScaledMatmulOptions& group_rows(std::vector<std::int64_t> rows);
  /// Groups along K, as in the experts' weight gradients: group i is the next terms[i] columns of
  /// both operands, and the result is [groups, M, N]. Pad each group to a multiple of 128.
  ScaledMatmulOptions& group_terms(std::vector<std::int64_t> terms);

  DType out_dtype() const { return out_dtype_; }
  bool fast_accum() const { return fast_accum_; }
  const Tensor& bias() const { return bias_; }
  const std::vector<std::int64_t>& group_rows() const { return group_rows_; }
  const std::vector<std::int64_t>& group_terms() const { return group_terms_; }

 private:
  DType out_dtype_;
  bool fast_accum_ = false;
  Tensor bias_;
  std::vector<std::int64_t> group_rows_;
  std::vector<std::int64_t> group_terms_;
};

/// x [M, K] times the transpose of weight [N, K], like torch._scaled_mm. The operands may differ in
/// format and in scaling.
Tensor scaled_matmul(const Float8Tensor& x, const Float8Tensor& weight,
                     const ScaledMatmulOptions& options = ScaledMatmulOptions(),
                     Site site = Site::current());

}  // namespace twinrank
