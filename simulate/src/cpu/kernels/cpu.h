#pragma once

#include "cpu/kernels/block_pool.h"
#include "cpu/simd/primitives.h"

namespace twinrank::simulate {

/// The context that every CPU kernel of one run receives.
struct Cpu {
  /// The tensor-core model for a GEMM of these types, or nullopt if the GEMM uses the `portable`
  /// arithmetic, which is plain float32 in a fixed order.
  std::optional<TensorCores> tensor_cores_for(DType a, DType b) const {
    return TensorCores::of(arithmetic, a, b);
  }
  void run_gemm(const BlockGemm& gemm, const std::optional<TensorCores>& tensor_cores) const {
    if (tensor_cores) {
      simd.tensor_core_gemm(gemm, *tensor_cores);
    } else {
      simd.portable_gemm(gemm);
    }
  }

  const Primitives& simd;
  Arithmetic arithmetic;
  BlockPool memory;
};

}  // namespace twinrank::simulate
