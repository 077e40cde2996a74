#pragma once

// Describes a GEMM's operands to the tensor memory accelerator (TMA), which copies boxes of a
// matrix into swizzled shared memory, and fills whatever lies beyond the matrix with zeros. Each
// problem of a group has its own maps, so that it never reads its neighbour's terms.

#include <cuda.h>

#include <algorithm>

#include "kernels/kernels.h"

namespace twinrank::cuda::kernels {

/// A row-major matrix of 1-byte or 2-byte elements. Its boxes are 128 bytes wide.
struct BoxedMatrix {
  TypedPointer tensor;
  /// In elements, as are `stride` and `columns`.
  Index start = 0;
  Index stride = 0;
  Index rows = 0, columns = 0;
  int box_rows = 0;
};

struct ProblemMaps {
  CUtensorMap a, b;
};

/// A kernel takes this as a __grid_constant__ argument.
struct TensorMaps {
  /// A single problem's maps are passed in the argument, which saves uploading a table.
  ProblemMaps single{};
  const ProblemMaps* table = nullptr;
};

/// TMA's coordinates have 32 bits, and a box may reach beyond the matrix.
constexpr Index kLargestMappedSize = (Index{1} << 31) - 1024;

inline bool fits_tensor_maps(const GemmProblem& problem) {
  return std::max({problem.m, problem.n, problem.k}) <= kLargestMappedSize;
}

/// `matrices` has A and then B of each problem. TMA needs rows that are aligned to 16 bytes, so any
/// other matrix is first copied to scratch memory.
TensorMaps make_tensor_maps(LaunchContext& context, const std::vector<BoxedMatrix>& matrices);

}  // namespace twinrank::cuda::kernels
