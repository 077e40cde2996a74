#pragma once

#include "kernels/block_pool.h"
#include "simd/primitives.h"

namespace twinrank::simulate {

/// What one run's kernels work with.
struct Cpu {
  const Primitives& simd;
  BlockPool memory;
};

}  // namespace twinrank::simulate
