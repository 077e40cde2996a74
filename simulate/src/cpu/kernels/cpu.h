#pragma once

#include "cpu/kernels/block_pool.h"
#include "cpu/simd/primitives.h"

namespace twinrank::simulate {

/// The context that every CPU kernel of one run receives.
struct Cpu {
  /// The tensor-core model for a GEMM of these types, or nullopt for the `portable` arithmetic.
  std::optional<TensorCores> tensor_cores_for(DType a, DType b) const {
    return TensorCores::of(arithmetic, a, b);
  }
  void multiply(const BlockGemm& gemm, const std::optional<TensorCores>& tensor_cores) const {
    tensor_cores ? simd.multiply_on_tensor_cores(gemm, *tensor_cores) : simd.multiply(gemm);
  }

  const Primitives& simd;
  Arithmetic arithmetic;
  BlockPool memory;
};

}  // namespace twinrank::simulate
