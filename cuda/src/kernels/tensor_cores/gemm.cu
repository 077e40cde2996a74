// The grouped GEMM on tensor cores. A block computes a 128 x 256 tile of the output with 2 x 4
// warps, and each warp computes 64 x 64, or 4 x 4 fragments. A and B pass through shared memory in
// K-tiles of depth 32, in a 4-stage cp.async pipeline: three K-tiles load while one is multiplied.
//
// A fragment is a 16 x 16 matrix in a warp's registers: see mma.cuh. One warp owns each output
// element for all of K, and there is no split-K. The mma instructions therefore accumulate in
// ascending K, which is the order that the CPU simulator reproduces.

#include "kernels/tensor_cores/epilogue.cuh"
#include "kernels/tensor_cores/shared_tile.cuh"
#include "kernels/tile_scheduler.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kTileM = 128;
constexpr int kTileN = 256;
constexpr int kStageK = 2 * kFragmentSide;
/// Four stages take 96 KiB, which fits the 99 KiB that every supported GPU gives a block.
constexpr int kStages = 4;
constexpr int kWarpFragments = 4;
constexpr int kWarpSide = kWarpFragments * kFragmentSide;

using MmaScheduler = TileScheduler<kTileM, kTileN>;
using WarpAccumulators = std::array<Strip<kWarpFragments>, kWarpFragments>;

/// The first row and the first column of this warp's part of the block's tile.
TWINRANK_DEVICE int warp_row() { return warp_index() / (kTileN / kWarpSide) * kWarpSide; }
TWINRANK_DEVICE int warp_column() { return warp_index() % (kTileN / kWarpSide) * kWarpSide; }

/// Steps along K through the rows of A, or the columns of B, that one block needs.
template <int kSizeMN, Major kMajor>
struct TileIterator {
  using KTile = std::conditional_t<kMajor == Major::k, SharedTile<kSizeMN, kStageK>,
                                   SharedTile<kStageK, kSizeMN>>;

  TWINRANK_DEVICE TileIterator(TypedPointer matrix, Index first, Index mn_size, Index k_size)
      : next(
            kMajor == Major::k
                ? GlobalTile{elements_from(matrix, first * k_size), k_size, mn_size - first, k_size}
                : GlobalTile{elements_from(matrix, first), mn_size, k_size, mn_size - first}) {}

  TWINRANK_DEVICE void start_next_copy(KTile& to) {
    to.start_copy(next);
    next.data += kStageK * (kMajor == Major::k ? 1 : next.stride);
    // Less of K remains. K runs along a K-major operand's columns, and otherwise down its rows.
    (kMajor == Major::k ? next.columns : next.rows) -= kStageK;
  }

  GlobalTile next;
};

template <typename Format, Major kMajorA, Major kMajorB>
class MainLoop {
 public:
  using IteratorA = TileIterator<kTileM, kMajorA>;
  using IteratorB = TileIterator<kTileN, kMajorB>;

  struct Stage {
    typename IteratorA::KTile a;
    typename IteratorB::KTile b;
  };
  using Stages = std::array<Stage, kStages>;

  TWINRANK_DEVICE MainLoop(const GemmOperands& op, const OutputTile& tile)
      : a_(offset_by(op.a, tile.problem.a_start), tile.row, tile.problem.m, tile.problem.k),
        b_(offset_by(op.b, tile.problem.b_start), tile.column, tile.problem.n, tile.problem.k),
        // K = 0 still runs one K-tile of zeros, as docs/arithmetic.md defines.
        k_tiles_(max_index(divide_up(tile.problem.k, kStageK), 1)),
        has_work_(tile.row + warp_row() < tile.problem.m &&
                  tile.column + warp_column() < tile.problem.n) {}

  /// Each K-tile takes two mma steps of depth 16. A step's fragments are loaded one step ahead, so
  /// the tensor cores have work on both sides of the barrier.
  TWINRANK_DEVICE void run(WarpAccumulators& accumulators) {
#pragma unroll 1
    for (int k_tile = 0; k_tile < kStages - 1; ++k_tile) start_copies(k_tile);
    wait_for_copies<kStages - 2>();
    Fragments first = load_fragments(0, 0);
#pragma unroll 1
    for (Index k_tile = 0; k_tile < k_tiles_; ++k_tile) {
      const Fragments second = load_fragments(k_tile, kFragmentSide);
      multiply_fragments(accumulators, first);
      // This copy overwrites the previous K-tile, which every warp read before the last barrier.
      start_copies(k_tile + kStages - 1);
      wait_for_copies<kStages - 2>();
      first = load_fragments(k_tile + 1, 0);
      multiply_fragments(accumulators, second);
    }
  }

 private:
  struct Fragments {
    std::array<OperandFragment, kWarpFragments> a, b;
  };

  static TWINRANK_DEVICE Stage& stage_of(Index k_tile) {
    return dynamic_shared_memory<Stages>()[static_cast<unsigned>(k_tile) % kStages];
  }

  /// Commits a group even past the last K-tile, so that the count in `wait_for_copies` stays right.
  TWINRANK_DEVICE void start_copies(Index k_tile) {
    if (k_tile < k_tiles_) {
      a_.start_next_copy(stage_of(k_tile).a);
      b_.start_next_copy(stage_of(k_tile).b);
    }
    commit_copies();
  }

  static TWINRANK_DEVICE Fragments load_fragments(Index k_tile, int k) {
    Stage& stage = stage_of(k_tile);
    Fragments step{};
    unrolled_for<kWarpFragments>([&](int i) {
      step.a[i] = stage.a.template load_a<kMajorA>(warp_row() + (i * kFragmentSide), k);
      step.b[i] = stage.b.template load_b<kMajorB>(warp_column() + (i * kFragmentSide), k);
    });
    return step;
  }

  TWINRANK_DEVICE void multiply_fragments(WarpAccumulators& accumulators,
                                          const Fragments& step) const {
    if (!has_work_) return;
    unrolled_for<kWarpFragments>([&](int i) {
      unrolled_for<kWarpFragments>(
          [&](int j) { mma_16x16<Format>(accumulators[i][j], step.a[i], step.b[j]); });
    });
  }

  IteratorA a_;
  IteratorB b_;
  Index k_tiles_;
  /// False for a warp whose part of the tile is outside the output. Such a warp still copies
  /// operands and joins the barriers.
  bool has_work_;
};

template <typename Format, Major kMajorA, Major kMajorB>
__global__ void __launch_bounds__(kBlockThreads, 1)
    gemm_kernel_on_tensor_cores(GemmOperands op, MmaScheduler scheduler) {
  const OutputTile tile = scheduler.tile_of_this_block();
  WarpAccumulators accumulators{};
  const auto place_of = [&](int strip) {
    return StripPlace(tile, warp_row() + (strip * kFragmentSide), warp_column());
  };
  if (op.accumulator.data != nullptr) {
    unrolled_for<kWarpFragments>(
        [&](int i) { load_strip(accumulators[i], place_of(i), op.accumulator); });
  }
  MainLoop<Format, kMajorA, kMajorB>(op, tile).run(accumulators);
  unrolled_for<kWarpFragments>(
      [&](int i) { store_strip(accumulators[i], place_of(i), op.bias, op.out); });
}

/// Row-major A is K-major, and row-major B is N-major. Transposing an operand swaps its axes.
template <typename Format>
auto mma_kernel_for(const GemmOperands& op) {
  using enum Major;
  if (op.transpose_a) {
    return op.transpose_b ? gemm_kernel_on_tensor_cores<Format, mn, k>
                          : gemm_kernel_on_tensor_cores<Format, mn, mn>;
  }
  return op.transpose_b ? gemm_kernel_on_tensor_cores<Format, k, k>
                        : gemm_kernel_on_tensor_cores<Format, k, mn>;
}

}  // namespace

void gemm_on_tensor_cores(LaunchContext& context, const GemmOperands& operands,
                          const std::vector<GemmProblem>& problems) {
  const MmaScheduler scheduler(context, problems);
  visit_mma_format(operands.a.dtype, [&]<typename Format>(Format) {
    using Stages = typename MainLoop<Format, Major::k, Major::k>::Stages;
    launch(context, mma_kernel_for<Format>(operands), scheduler.grid(context), kBlockThreads,
           sizeof(Stages), with_float32_accumulator(context, operands, problems), scheduler);
  });
}

}  // namespace twinrank::cuda::kernels
