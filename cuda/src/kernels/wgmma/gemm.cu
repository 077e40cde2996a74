// The grouped 16-bit GEMM for compute capability 9.0, on the pipeline of pipeline.cuh. Each wgmma
// adds 16 terms, in ascending K, so the bits are those of the mma.sync kernel.

#include <algorithm>

#include "kernels/wgmma/pipeline.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kHalvesPerLine = kLineBytes / 2;

/// Both formats share a kernel, since only the short main loop differs.
template <Major kMajorA, Major kMajorB>
__global__ void __launch_bounds__(kPipelineThreads, 1)
    wgmma_gemm_on_tensor_cores(GemmOperands op, PipelineScheduler<GemmProblem> scheduler,
                               const __grid_constant__ TensorMaps maps) {
  Ring ring(/*producers=*/1);
  const auto produce = [&] {
    if (threadIdx.x == 0) copy_operands<kMajorA, kMajorB, kHalvesPerLine>(ring, scheduler, maps);
  };
  split_roles(produce, [&](unsigned consumer) {
    for_each_tile(scheduler, [&](unsigned index) {
      const OutputTile tile = scheduler.tile_at(index);
      TileStrip sums{};
      if (op.accumulator.data != nullptr) load_strip(sums, place_in(tile), op.accumulator);
      visit_16_bit_float(op.a.dtype, [&]<typename Format>(Format) {
        multiply_in_one_chain<Wgmma<Format, Format, kMajorA, kMajorB>>(
            sums, ring, consumer, k_tiles_of(tile.problem, kHalvesPerLine));
      });
      store_strip(sums, place_in(tile_again(scheduler, index)), op.bias, op.out);
    });
  });
}

/// Row-major A is K-major, and row-major B is N-major. Transposing an operand swaps its axes.
template <Major kMajorA>
auto wgmma_kernel_for(bool transpose_b) {
  return transpose_b ? wgmma_gemm_on_tensor_cores<kMajorA, Major::k>
                     : wgmma_gemm_on_tensor_cores<kMajorA, Major::mn>;
}

/// One problem's A or B, of which a tile takes `tile_size` of the `mn_size` rows or columns.
BoxedMatrix boxed(TypedPointer tensor, Index start, bool is_k_major, Index mn_size, Index k_size,
                  int tile_size) {
  if (is_k_major) return {tensor, start, k_size, mn_size, k_size, tile_size};
  return {tensor, start, mn_size, k_size, mn_size, kHalvesPerLine};
}

}  // namespace

void gemm_with_wgmma(LaunchContext& context, const GemmOperands& operands,
                     const std::vector<GemmProblem>& problems) {
  if (!std::ranges::all_of(problems, fits_tensor_maps)) {
    gemm_on_tensor_cores(context, operands, problems);
    return;
  }
  std::vector<BoxedMatrix> matrices;
  for (const GemmProblem& p : problems) {
    matrices.push_back(
        boxed(operands.a, p.a_start, !operands.transpose_a, p.m, p.k, kPipelineRows));
    matrices.push_back(
        boxed(operands.b, p.b_start, operands.transpose_b, p.n, p.k, kPipelineColumns));
  }
  launch_pipeline(context,
                  operands.transpose_a ? wgmma_kernel_for<Major::mn>(operands.transpose_b)
                                       : wgmma_kernel_for<Major::k>(operands.transpose_b),
                  with_float32_accumulator(context, operands, problems), problems, matrices);
}

}  // namespace twinrank::cuda::kernels
