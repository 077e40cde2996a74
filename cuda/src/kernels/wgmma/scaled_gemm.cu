// The grouped FP8 GEMM for compute capability 9.0, on the pipeline of pipeline.cuh. A K-tile is 128
// terms, which is one chain and one block of scales.
//
// With fast accumulation, the tensor cores keep the sums. Otherwise each chain is *promoted*: added
// to float32 sums on the CUDA cores. The registers hold the sums and half as many chains, so a
// consumer takes the tile's columns in two halves.

#include "kernels/scales.cuh"
#include "kernels/wgmma/pipeline.cuh"

namespace twinrank::cuda::kernels {
namespace {

using internal::kScaleBlock;
static_assert(kScaleBlock == kLineBytes);

constexpr int kChainFragments = kScaleBlock / kFragmentSide;
using Chains = Strip<kChainFragments>;
using Float8Scheduler = PipelineScheduler<ScaledProblem>;

/// The producer's last three warps load block scales, 128 each.
constexpr int kScaleThreads = kWarpgroupThreads - kWarpLanes;
constexpr int kScalesPerThread = kScaleBlock / kWarpLanes;
static_assert(kScaleThreads * kScalesPerThread == kPipelineRows + kPipelineColumns);

/// Where one thread's scales are for the next K-tile. The offsets have 32 bits because the producer
/// has few registers, and 2^32 block scales would cover 512 GiB of values.
struct ScaleCursor {
  /// The lanes take the rows of `tensor` from `first_row` on, and repeat `last_row` beyond it.
  TWINRANK_DEVICE ScaleCursor(const ScaledTensor& tensor, Index matrix, Index first_row,
                              Index last_row, Index first_k)
      : base(tensor.scales + tensor.layout.index(matrix, 0, first_k)),
        step(static_cast<int>(tensor.layout.column_stride)) {
    unrolled_for<kScalesPerThread>([&](int i) {
      const unsigned row = min(static_cast<unsigned>(first_row) + (i * kWarpLanes) + lane_index(),
                               static_cast<unsigned>(last_row));
      offsets[i] = static_cast<unsigned>(tensor.layout.index(0, row, 0));
    });
  }

  const float* base;
  int step;
  std::array<unsigned, kScalesPerThread> offsets{};
};

/// Each K-tile's scales are loaded before the wait for its stage, which hides their latency.
TWINRANK_DEVICE void copy_scales(Ring ring, const Float8Scheduler& scheduler,
                                 const ScaledGemmOperands& op) {
  const int first = (warp_index() - 1) * kScaleBlock;
  for_each_tile(scheduler, [&](unsigned index) {
    const ScaledTile tile = scheduler.tile_at(index);
    const ScaledProblem& p = tile.problem;
    ScaleCursor from =
        first < kPipelineRows
            ? ScaleCursor(op.x, 0, p.first_row + tile.row, p.first_row + p.m - 1, p.first_k)
            : ScaleCursor(op.weight, p.weight_matrix, tile.column + first - kPipelineRows, p.n - 1,
                          p.first_k);
    // With no terms there may be no scales.
    const bool has_terms = p.k > 0;
#pragma unroll 1
    for (int left = k_tiles_of(p, kScaleBlock); left > 0; --left, ring.advance()) {
      std::array<float, kScalesPerThread> scales{};
      unrolled_for<kScalesPerThread>([&](int i) {
        if (has_terms) scales[i] = __ldg(from.base + from.offsets[i]);
      });
      from.base += from.step;
      ring.wait_until_empty();
      unrolled_for<kScalesPerThread>(
          [&](int i) { ring.scales()[first + (i * kWarpLanes) + lane_index()] = scales[i]; });
      ring.full().arrive();
    }
  });
}

/// Computes one K-tile's chains for the 128 columns of one `side` of the tile.
template <typename Instruction>
TWINRANK_DEVICE void multiply_chains(Chains& chains, const Ring& ring, unsigned consumer,
                                     int side) {
  const unsigned a = shared_address(&ring.operands().a) + (consumer * kPanelBytes);
  const unsigned b = shared_address(&ring.operands().b) + (side * kScaleBlock * kLineBytes);
  pin(chains);
  fence_accumulators();
  Instruction::template start<false>(chains, descriptor_of<Major::k>(a, 0),
                                     descriptor_of<Major::k>(b, 0));
  unrolled_for<kWgmmasPerPanel - 1>([&](int before) {
    Instruction::template start<true>(chains, descriptor_of<Major::k>(a, before + 1),
                                      descriptor_of<Major::k>(b, before + 1));
  });
  commit_wgmmas();
  wait_for_wgmmas<0>();
  pin(chains);
}

/// How a chain joins its sum.
enum class Promotion : std::uint8_t { unscaled, one_weight_scale, weight_scale_by_column };

template <Promotion kPromotion>
TWINRANK_DEVICE void promote(TileStrip& sums, Chains& chains, const StageScales& scales, int side) {
  constexpr int kPairs = 2 * kChainFragments;
  const int first_row = (warp_index() * kFragmentSide) - kWgmmaRows;
  const float* of_columns = &scales[kPipelineRows + (side * kScaleBlock)];
  unrolled_for<kPairs * 2>([&](int n) {
    const int pair = n / 2;
    float* sum = pair_at(sums, n % 2, (side * kPairs) + pair);
    const float* chain = pair_at(chains, n % 2, pair);
    if constexpr (kPromotion == Promotion::unscaled) {
      sum[0] += chain[0];
      sum[1] += chain[1];
    } else {
      const float of_x = scales[first_row + row_of_half(n % 2)];
      const float2 of_weight =
          kPromotion == Promotion::one_weight_scale
              ? float2{*of_columns, *of_columns}
              : reinterpret_cast<const float2&>(of_columns[column_of_pair(pair)]);
      sum[0] = portable::fma(of_x * of_weight.x, chain[0], sum[0]);
      sum[1] = portable::fma(of_x * of_weight.y, chain[1], sum[1]);
    }
  });
}

template <typename Instruction, Promotion kPromotion>
TWINRANK_DEVICE void multiply_and_promote(TileStrip& sums, Ring& ring, unsigned consumer,
                                          int k_tiles) {
  Chains chains{};
#pragma unroll 1
  do {
    ring.wait_until_full();
    unrolled_for<kPipelineColumns / kScaleBlock>([&](int side) {
      multiply_chains<Instruction>(chains, ring, consumer, side);
      promote<kPromotion>(sums, chains, ring.scales(), side);
    });
    ring.advance();
    // Every lane must have read its scales.
    if constexpr (kPromotion != Promotion::unscaled) __syncwarp();
    ring.release_previous();
  } while (--k_tiles > 0);
}

/// Multiplies by the scales that do not change along K.
TWINRANK_DEVICE void scale_sums(TileStrip& sums, const ScaledGemmOperands& op,
                                const ScaledProblem& problem, const StripPlace& place) {
  if (problem.k == 0 || place.columns <= 0) return;
  const std::array<float, 2> of_x{*x_scale(op, problem, place.row + row_of_half(0), 0),
                                  *x_scale(op, problem, place.row + row_of_half(1), 0)};
  for_each_with_column_value(
      sums, place, [&](int column) { return *weight_scale(op, problem, place.column + column, 0); },
      [&](float& sum, int half, float of_weight) { sum *= of_x[half] * of_weight; });
}

/// The four pairs of formats share a kernel, since only the main loop differs.
template <bool kIsFast, Promotion kPromotion>
__global__ void __launch_bounds__(kPipelineThreads, 1)
    scaled_gemm_on_tensor_cores(ScaledGemmOperands op, Float8Scheduler scheduler,
                                const __grid_constant__ TensorMaps maps) {
  constexpr bool kScalesChains = kPromotion != Promotion::unscaled;
  Ring ring(/*producers=*/kScalesChains ? 1 + kScaleThreads : 1);
  const auto produce = [&] {
    if (threadIdx.x == 0) copy_operands<Major::k, Major::k, kScaleBlock>(ring, scheduler, maps);
    if constexpr (kScalesChains) {
      if (warp_index() > 0) copy_scales(ring, scheduler, op);
    }
  };
  split_roles(produce, [&](unsigned consumer) {
    for_each_tile(scheduler, [&](unsigned index) {
      const int k_tiles = k_tiles_of(scheduler.tile_at(index).problem, kScaleBlock);
      TileStrip sums{};
      visit_8_bit_float(op.x.values.dtype, [&]<typename X>(X) {
        visit_8_bit_float(op.weight.values.dtype, [&]<typename Weight>(Weight) {
          if constexpr (kIsFast) {
            multiply_in_one_chain<Wgmma<X, Weight>>(sums, ring, consumer, k_tiles);
          } else {
            multiply_and_promote<Wgmma<X, Weight>, kPromotion>(sums, ring, consumer, k_tiles);
          }
        });
      });
      const ScaledTile tile = tile_again(scheduler, index);
      const StripPlace place = place_in(tile);
      if constexpr (!kScalesChains) scale_sums(sums, op, tile.problem, place);
      store_strip(sums, place, op.bias, op.out);
    });
  });
}

auto scaled_kernel_for(const ScaledGemmOperands& op) {
  using enum Promotion;
  if (op.accumulation == Accumulation::fast) return scaled_gemm_on_tensor_cores<true, unscaled>;
  if (op.accumulation == Accumulation::promoted)
    return scaled_gemm_on_tensor_cores<false, unscaled>;
  const internal::ScaleLayout& layout = op.weight.layout;
  return layout.has_row_blocks || layout.row_stride == 0
             ? scaled_gemm_on_tensor_cores<false, one_weight_scale>
             : scaled_gemm_on_tensor_cores<false, weight_scale_by_column>;
}

}  // namespace

void scaled_gemm_with_wgmma(LaunchContext& context, const ScaledGemmOperands& operands,
                            const std::vector<ScaledProblem>& problems) {
  const Index stride = operands.x.columns;
  std::vector<BoxedMatrix> matrices;
  for (const ScaledProblem& p : problems) {
    matrices.push_back({operands.x.values, p.a_start, stride, p.m, p.k, kPipelineRows});
    matrices.push_back({operands.weight.values, p.b_start, stride, p.n, p.k, kPipelineColumns});
  }
  launch_pipeline(context, scaled_kernel_for(operands), operands, problems, matrices);
}

}  // namespace twinrank::cuda::kernels
