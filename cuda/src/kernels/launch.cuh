#pragma once

// Launches a lambda over indices, cells or rows. Grids stride, so any count fits.

#include <limits>

#include "kernels/elements.cuh"

namespace twinrank::cuda::kernels {

constexpr int kBlockThreads = 256;
/// Leaves a thread 64 registers. Left to itself, ptxas aims lower and spills.
constexpr int kLightBlocksAtOnce = 4;
/// Enough to fill any GPU many times over, and within the limit on a grid's height.
constexpr Index kMostBlocks = 65535;

/// Launches nothing for an empty grid.
template <typename... Parameters>
void launch(Queue& queue, void (*kernel)(Parameters...), dim3 grid, dim3 block,
            std::size_t shared_bytes, const std::type_identity_t<Parameters>&... arguments) {
  if (grid.x == 0 || grid.y == 0) return;
  if (shared_bytes > 0) {
    queue.check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     static_cast<int>(shared_bytes)));
  }
  kernel<<<grid, block, shared_bytes, queue.stream()>>>(arguments...);
  queue.check(cudaGetLastError());
}

/// A grid with a block for each of `tiles`.
inline dim3 grid_of_tiles(const Queue& queue, Index tiles) {
  if (tiles > std::numeric_limits<std::int32_t>::max()) queue.check(cudaErrorInvalidConfiguration);
  return {static_cast<unsigned>(tiles)};
}

inline unsigned blocks_for(Index count, Index per_block) {
  return static_cast<unsigned>(least(divide_up(count, per_block), kMostBlocks));
}

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, kLightBlocksAtOnce)
    visit_cells(Extent extent, Body body) {
  for (Index row = (Index{blockIdx.y} * blockDim.y) + threadIdx.y; row < extent.rows;
       row += Index{gridDim.y} * blockDim.y) {
    for (Index column = (Index{blockIdx.x} * blockDim.x) + threadIdx.x; column < extent.columns;
         column += Index{gridDim.x} * blockDim.x) {
      body(row, column);
    }
  }
}

/// Calls `body(row, column)`. Neighbouring threads take neighbouring columns, and none divides.
template <typename Body>
void for_each_cell(Queue& queue, Extent extent, const Body& body) {
  unsigned width = 1;
  while (width < least(extent.columns, kBlockThreads)) width *= 2;
  const dim3 block(width, kBlockThreads / width);
  const dim3 grid(blocks_for(extent.columns, block.x), blocks_for(extent.rows, block.y));
  launch(queue, visit_cells<Body>, grid, block, 0, extent, body);
}

/// Calls `body(row, lane)` on all the lanes of one warp.
template <typename Body>
void for_each_row_by_warp(Queue& queue, Index rows, const Body& body) {
  for_each_cell(queue, {rows, kWarpLanes}, body);
}

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, kLightBlocksAtOnce)
    visit_indices(Index count, Body body) {
  for (Index i = (Index{blockIdx.x} * kBlockThreads) + threadIdx.x; i < count;
       i += Index{gridDim.x} * kBlockThreads) {
    body(i);
  }
}

template <typename Body>
void for_each_index(Queue& queue, Index count, const Body& body) {
  launch(queue, visit_indices<Body>, blocks_for(count, kBlockThreads), kBlockThreads, 0, count,
         body);
}

/// Scratch memory that starts as zero bits.
template <typename T>
T* zeroed_scratch(Queue& queue, Index count) {
  T* values = queue.scratch<T>(count);
  if (count > 0) queue.check(cudaMemsetAsync(values, 0, count * sizeof(T), queue.stream()));
  return values;
}

}  // namespace twinrank::cuda::kernels
