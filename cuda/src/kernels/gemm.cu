// The grouped GEMM on CUDA cores, in the `portable` arithmetic: IEEE float32 operations in the
// fixed order of docs/arithmetic.md, which gives the same bits on a CPU and on any GPU.
//
// That order cuts K into *chains* of 256 sequential FMAs, and adds the chains' sums in ascending
// order. One chain over all of K would lose too much accuracy from about K = 4,096.
//
// A block computes a 128 x 128 tile of the output, and each thread 8 x 8 elements of that tile. A
// thread keeps two sets of 64 registers: the partial sums of the current chain, and the
// accumulators that each finished chain is added to.
//
// The FP8 GEMM runs the same loop on operands that were widened to float16, in chains of 128.

#include "kernels/scales.cuh"
#include "kernels/simt_tile.cuh"
#include "kernels/tile_scheduler.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kTileSide = 128;

using Accumulators = ThreadTile<kTileSide, kTileSide>;
using Scheduler = TileScheduler<kTileSide, kTileSide>;
using ScaledScheduler = TileScheduler<kTileSide, kTileSide, ScaledProblem>;

/// The rows of A, or the columns of B, from index `first` on. `mn_size` is the whole M or N.
/// `kMajor` says whether the operand is contiguous along K, or along M or N.
template <Major kMajor>
TWINRANK_DEVICE OperandView operand_view(TypedPointer matrix, Index first, Index mn_size,
                                         Index k_size) {
  if constexpr (kMajor == Major::k) {
    return {offset_by(matrix, first * k_size), k_size, mn_size - first, k_size};
  } else {
    return {offset_by(matrix, first), mn_size, mn_size - first, k_size};
  }
}

/// Calls `body(accumulator, index in the output, column)` for the thread's in-bounds elements.
///
/// The loop over rows is not unrolled, because 8 copies of the body, each with a branch for every
/// dtype, would be most of the kernel. Registers cannot be indexed at run time, so each iteration
/// works on the first row and then rotates the rows.
template <typename Tile, typename Body>
TWINRANK_DEVICE void for_each_in_bounds(Accumulators& accumulators, const Tile& tile,
                                        const Body& body) {
  const GemmProblem& problem = tile.problem;
#pragma unroll 1
  for (int i = 0; i < Accumulators::kRows; ++i) {
    auto values = accumulators.values.front();
    const Index row = tile.row + tile_row(i);
    unrolled_for<Accumulators::kColumns>([&](int j) {
      const Index column = tile.column + tile_column(j);
      if (row < problem.m && column < problem.n) {
        body(values[j], problem.out_start + (row * problem.n) + column, column);
      }
    });
    unrolled_for<Accumulators::kRows - 1>(
        [&](int next) { accumulators.values[next] = accumulators.values[next + 1]; });
    accumulators.values.back() = values;
  }
}

/// The epilogue adds the bias last, in float32, and rounds once to the output's type.
template <typename Tile>
TWINRANK_DEVICE void store_sums(Accumulators& accumulators, const Tile& tile, TypedPointer bias,
                                TypedPointer out) {
  for_each_in_bounds(accumulators, tile, [&](float accumulator, Index element, Index column) {
    if (bias.data != nullptr) accumulator += load(bias, tile.problem.bias_start + column);
    store(out, element, accumulator);
  });
}

template <Major kMajorA, Major kMajorB>
__global__ void __launch_bounds__(kBlockThreads, 1)
    gemm_kernel(GemmOperands op, Scheduler scheduler) {
  __shared__ DoubleBuffer<kTileSide, kTileSide> buffers;
  const OutputTile tile = scheduler.tile_of_this_block();
  const GemmProblem& problem = tile.problem;
  Accumulators accumulators;
  // `op.accumulator` is the optional C in A B + C. The sums start from C, or else from 0.
  if (op.accumulator.data != nullptr) {
    for_each_in_bounds(accumulators, tile, [&](float& accumulator, Index element, Index) {
      accumulator = load(op.accumulator, element);
    });
  }
  gemm_main_loop<kMajorA, kMajorB>(
      accumulators,
      operand_view<kMajorA>(offset_by(op.a, problem.a_start), tile.row, problem.m, problem.k),
      operand_view<kMajorB>(offset_by(op.b, problem.b_start), tile.column, problem.n, problem.k),
      buffers);
  store_sums(accumulators, tile, op.bias, op.out);
}

/// Calls `body(i, j, accumulator, scale)` with each element's scale at term `k`.
template <typename Body>
TWINRANK_DEVICE void for_each_with_scale(Accumulators& accumulators, const ScaledGemmOperands& op,
                                         const ScaledTile& tile, Index k, const Body& body) {
  std::array<float, Accumulators::kColumns> of_weight{};
  unrolled_for<Accumulators::kColumns>([&](int j) {
    of_weight[j] =
        *weight_scale(op, tile.problem, prevent_hoisting(tile.column) + tile_column(j), k);
  });
  unrolled_for<Accumulators::kRows>([&](int i) {
    const float of_x = *x_scale(op, tile.problem, prevent_hoisting(tile.row) + tile_row(i), k);
    unrolled_for<Accumulators::kColumns>(
        [&](int j) { body(i, j, accumulators.values[i][j], of_x * of_weight[j]); });
  });
}

/// The operands' values are float16 here.
__global__ void __launch_bounds__(kBlockThreads, 1)
    scaled_gemm_kernel(ScaledGemmOperands op, ScaledScheduler scheduler) {
  __shared__ DoubleBuffer<kTileSide, kTileSide> buffers;
  const ScaledTile tile = scheduler.tile_of_this_block();
  const ScaledProblem& problem = tile.problem;
  const auto view = [&](const ScaledTensor& x, Index start, Index first, Index mn_size) {
    const TypedPointer halves{x.values.data, DType::float16};
    return OperandView{offset_by(halves, start + (first * x.columns)), x.columns, mn_size - first,
                       problem.k};
  };
  const bool scales_chains = op.accumulation == Accumulation::block_scaled;
  Accumulators sums;
  // With no terms there may be no scales, and the sum is +0.
  if (problem.k > 0) {
    for_each_chain<internal::kScaleBlock, Major::k, Major::k>(
        view(op.x, problem.a_start, tile.row, problem.m),
        view(op.weight, problem.b_start, tile.column, problem.n), buffers,
        [&](const Accumulators& chains, Index k) {
          if (scales_chains) {
            for_each_with_scale(sums, op, tile, k, [&](int i, int j, float& sum, float scale) {
              sum = portable::fma(scale, chains.values[i][j], sum);
            });
          } else {
            sums.for_each([&](int i, int j, float& sum) { sum += chains.values[i][j]; });
          }
        });
    if (!scales_chains) {
      for_each_with_scale(sums, op, tile, 0,
                          [](int, int, float& sum, float scale) { sum *= scale; });
    }
  }
  store_sums(sums, tile, op.bias, op.out);
}

/// Row-major A is K-major, and row-major B is N-major. Transposing an operand swaps its axes.
template <Major kMajorA>
auto kernel_for(bool transpose_b) {
  return transpose_b ? gemm_kernel<kMajorA, Major::k> : gemm_kernel<kMajorA, Major::mn>;
}

}  // namespace

void gemm(LaunchContext& context, const GemmOperands& operands,
          const std::vector<GemmProblem>& problems) {
  const Scheduler scheduler(context, problems);
  launch(context,
         operands.transpose_a ? kernel_for<Major::mn>(operands.transpose_b)
                              : kernel_for<Major::k>(operands.transpose_b),
         scheduler.grid(context), kBlockThreads, 0, operands, scheduler);
}

void scaled_gemm(LaunchContext& context, const ScaledGemmOperands& operands,
                 const std::vector<ScaledProblem>& problems) {
  ScaledGemmOperands widened = operands;
  widened.x.values = widen_to_float16(context, operands.x);
  widened.weight.values = widen_to_float16(context, operands.weight);
  const ScaledScheduler scheduler(context, problems);
  launch(context, scaled_gemm_kernel, scheduler.grid(context), kBlockThreads, 0, widened,
         scheduler);
}

}  // namespace twinrank::cuda::kernels
