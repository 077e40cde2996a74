#pragma once

// A plain float64 GEMM and exponential on the CPU, for the references that results are validated
// against.

#include <cstdint>
#include <span>

namespace twinrank::validate::references {

/// out += a b, where a is [m, k], b is [k, n] and out is [m, n]. All three are contiguous and
/// row-major.
template <typename T>
struct PlainGemm {
  const T* a = nullptr;
  const T* b = nullptr;
  T* out = nullptr;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// Whether a is stored as [k, m], and b as [n, k].
  bool transposes_a = false;
  bool transposes_b = false;
};

using Float64Gemm = PlainGemm<double>;

/// Runs on the calling thread, with the widest SIMD vectors that the processor has.
void accumulate_float64_gemm(const Float64Gemm& gemm);

/// The same in float32, at twice the speed, for small matrices of variances. An element that is not
/// 0 counts as at least 2^-60 of its operand's largest, so a variance never underflows to 0.
void accumulate_rough_gemm(const Float64Gemm& gemm);

/// Replaces each value by its exponential, with the same SIMD vectors.
void exponentiate(std::span<double> values);

}  // namespace twinrank::validate::references
