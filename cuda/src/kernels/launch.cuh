#pragma once

// Helpers that launch a device lambda over indices, matrix elements or rows. The kernels use
// grid-stride loops with 64-bit indices, so they take any size.

#include <limits>

#include "kernels/elements.cuh"

namespace twinrank::cuda::kernels {

/// Every kernel here runs 8 warps to a block.
constexpr int kBlockThreads = 256;
/// The launch bound of the simple kernels. Four blocks on an SM leave each thread 64 registers.
/// Without a bound, ptxas aims for fewer registers and spills.
constexpr int kMinBlocksPerSm = 4;
/// CUDA's limit on gridDim.y, which is also enough blocks to fill any GPU many times over.
constexpr Index kMaxGridBlocks = 65535;

/// The shared memory that a block can have on every supported GPU.
constexpr std::size_t kGuaranteedSharedBytes = std::size_t{99} << 10;

/// Whether a block on the current GPU can have this much shared memory.
inline bool fits_in_shared_memory(const LaunchContext& context, std::size_t bytes) {
  if (bytes <= kGuaranteedSharedBytes) return true;
  int device = 0;
  int limit_bytes = 0;
  context.check(cudaGetDevice(&device));
  context.check(
      cudaDeviceGetAttribute(&limit_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return bytes <= static_cast<std::size_t>(limit_bytes);
}

/// Launches `kernel` on the context's stream, unless the grid is empty, which CUDA would refuse.
template <typename... Parameters>
void launch(LaunchContext& context, void (*kernel)(Parameters...), dim3 grid, dim3 block,
            std::size_t shared_bytes, const std::type_identity_t<Parameters>&... arguments) {
  if (grid.x == 0 || grid.y == 0) return;
  // A kernel must opt in to more than 48 KiB of dynamic shared memory.
  if (shared_bytes > 0) {
    context.check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(shared_bytes)));
  }
  kernel<<<grid, block, shared_bytes, context.stream()>>>(arguments...);
  context.check(cudaGetLastError());
}

/// A 1D grid with one block for each tile.
inline dim3 grid_of_tiles(const LaunchContext& context, Index tiles) {
  if (tiles > std::numeric_limits<std::int32_t>::max())
    context.check(cudaErrorInvalidConfiguration);
  return {static_cast<unsigned>(tiles)};
}

/// The blocks that cover `count` items, up to the limit. A grid-stride loop takes the rest.
inline unsigned blocks_for(Index count, Index per_block) {
  return static_cast<unsigned>(min_index(divide_up(count, per_block), kMaxGridBlocks));
}

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, kMinBlocksPerSm)
    element_kernel(MatrixShape shape, Body body) {
  for (Index row = (Index{blockIdx.y} * blockDim.y) + threadIdx.y; row < shape.rows;
       row += Index{gridDim.y} * blockDim.y) {
    for (Index column = (Index{blockIdx.x} * blockDim.x) + threadIdx.x; column < shape.columns;
         column += Index{gridDim.x} * blockDim.x) {
      body(row, column);
    }
  }
}

/// Calls `body(row, column)` for each element. Adjacent threads take adjacent columns, so accesses
/// coalesce. The grid is 2D, so no thread needs a 64-bit division to find its row.
template <typename Body>
void for_each_element(LaunchContext& context, MatrixShape shape, const Body& body) {
  // A block is as wide as the matrix, rounded up to a power of two and at most 256. A narrow matrix
  // thus gets several rows in each block.
  unsigned width = 1;
  while (width < min_index(shape.columns, kBlockThreads)) width *= 2;
  const dim3 block(width, kBlockThreads / width);
  const dim3 grid(blocks_for(shape.columns, block.x), blocks_for(shape.rows, block.y));
  launch(context, element_kernel<Body>, grid, block, 0, shape, body);
}

/// Gives each row to one warp, and calls `body(row, lane)` on all 32 lanes.
template <typename Body>
void for_each_row_by_warp(LaunchContext& context, Index rows, const Body& body) {
  for_each_element(context, {rows, kWarpLanes}, body);
}

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, kMinBlocksPerSm)
    index_kernel(Index count, Body body) {
  for (Index i = (Index{blockIdx.x} * kBlockThreads) + threadIdx.x; i < count;
       i += Index{gridDim.x} * kBlockThreads) {
    body(i);
  }
}

/// Calls `body(i)` on the GPU for each i in [0, count).
template <typename Body>
void for_each_index(LaunchContext& context, Index count, const Body& body) {
  launch(context, index_kernel<Body>, blocks_for(count, kBlockThreads), kBlockThreads, 0, count,
         body);
}

/// Allocates scratch memory and clears it on the context's stream.
template <typename T>
T* zeroed_scratch(LaunchContext& context, Index count) {
  T* values = context.scratch<T>(count);
  if (count > 0) context.check(cudaMemsetAsync(values, 0, count * sizeof(T), context.stream()));
  return values;
}

}  // namespace twinrank::cuda::kernels
