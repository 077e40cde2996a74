#pragma once

// A plain float64 GEMM on the CPU, for the references that results are validated against.

#include <cstdint>

namespace twinrank::validate::references {

/// out += a b, where a is [m, k], b is [k, n] and out is [m, n]. All three are contiguous and
/// row-major.
struct Float64Gemm {
  const double* a = nullptr;
  const double* b = nullptr;
  double* out = nullptr;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

/// Runs on the calling thread, with the widest SIMD vectors that the processor has.
void accumulate_float64_gemm(const Float64Gemm& gemm);

}  // namespace twinrank::validate::references
