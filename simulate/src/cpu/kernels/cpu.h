#pragma once

#include "cpu/kernels/block_pool.h"
#include "cpu/simd/primitives.h"

namespace twinrank::simulate {

/// What one run's kernels work with.
struct Cpu {
  /// Those that multiply operands of these types, unless the product is `portable`.
  std::optional<TensorCores> cores_for(DType a, DType b) const {
    return TensorCores::of(arithmetic, a, b);
  }
  void multiply(const BlockProduct& product, const std::optional<TensorCores>& cores) const {
    cores ? simd.multiply_on_cores(product, *cores) : simd.multiply(product);
  }

  const Primitives& simd;
  Arithmetic arithmetic;
  BlockPool memory;
};

}  // namespace twinrank::simulate
