#pragma once

// The frame of the wgmma GEMMs. Each SM runs one block, which takes one 128 x 256 tile of the
// output after another. The block's first warpgroup is the *producer*: one of its threads has TMA
// copy K-tiles of 128 bytes into a ring of four stages. The other two are *consumers*, and each
// multiplies 64 rows. Every stage has two mbarriers, `full` and `empty`, so the producer loads the
// next tile during an epilogue, and one consumer can use the tensor cores while the other adds.
//
// One warp owns each output element for all of K, and there is no split-K.

#include "kernels/wgmma/tensor_maps.h"
#include "kernels/wgmma/wgmma.cuh"

namespace twinrank::cuda::kernels {

constexpr int kConsumers = 2;
constexpr int kPipelineThreads = (1 + kConsumers) * kWarpgroupThreads;
constexpr int kPipelineRows = kConsumers * kWgmmaRows;
constexpr int kPipelineColumns = 256;
constexpr int kPipelineStages = 4;

template <typename Problem>
using PipelineScheduler = TileScheduler<kPipelineRows, kPipelineColumns, Problem>;
/// One warp's part of the tile.
using TileStrip = Strip<kPipelineColumns / kFragmentSide>;

TWINRANK_DEVICE unsigned shared_address(const void* object) {
  return static_cast<unsigned>(__cvta_generic_to_shared(object));
}

/// An mbarrier. A phase ends when its arrivals have been made and its expected bytes have landed.
class PhaseBarrier {
 public:
  TWINRANK_DEVICE void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }
  TWINRANK_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  TWINRANK_DEVICE void arrive_expecting(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }
  /// Waits for the end of a phase with this parity. A new barrier counts as having ended an odd
  /// one.
  TWINRANK_DEVICE void wait(unsigned parity) {
    // NOLINTNEXTLINE(bugprone-infinite-loop, misc-const-correctness): the asm writes it.
    for (unsigned has_ended = 0; has_ended == 0;) {
      asm volatile(
          "{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2; "
          "selp.u32 %0, 1, 0, ended; }"
          : "=r"(has_ended)
          : "r"(shared_address(this)), "r"(parity)
          : "memory");
    }
  }

  /// Only the instructions above use this member.
  std::uint64_t state;
};

/// The scales of one K-tile of a block-scaled GEMM: the rows', and then the columns'.
using StageScales = std::array<float, kPipelineRows + kPipelineColumns>;

/// One thread's position in the ring of stages.
class Ring {
 public:
  struct Operands {
    std::array<std::byte, std::size_t{kPipelineRows} * kLineBytes> a;
    std::array<std::byte, std::size_t{kPipelineColumns} * kLineBytes> b;
  };

  struct Memory {
    std::array<Operands, kPipelineStages> operands;
    std::array<StageScales, kPipelineStages> scales;
    std::array<PhaseBarrier, kPipelineStages> full, empty;
  };

  /// The swizzle works on addresses, so the stages are moved up to the start of an atom.
  static constexpr std::size_t kSharedBytes = sizeof(Memory) + kAtomBytes;

  /// All threads of the block must construct their ring together. `producers` is the number of
  /// threads that arrive at each `full`.
  TWINRANK_DEVICE explicit Ring(int producers) {
    auto* bytes = &dynamic_shared_memory<std::byte>();
    memory_ = reinterpret_cast<Memory*>(bytes + (-shared_address(bytes) % kAtomBytes));
    if (threadIdx.x < kPipelineStages) {
      memory_->full[threadIdx.x].initialize(producers);
      memory_->empty[threadIdx.x].initialize(kConsumers * kWarpgroupThreads / kWarpLanes);
      // TMA works in the async proxy, and must see the barriers.
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
  }

  TWINRANK_DEVICE Operands& operands() const { return memory_->operands[stage()]; }
  TWINRANK_DEVICE StageScales& scales() const { return memory_->scales[stage()]; }
  TWINRANK_DEVICE PhaseBarrier& full() const { return memory_->full[stage()]; }

  TWINRANK_DEVICE void wait_until_full() const { full().wait(lap_parity()); }
  /// On the first lap, this function returns at once.
  TWINRANK_DEVICE void wait_until_empty() const { memory_->empty[stage()].wait(lap_parity() ^ 1); }
  TWINRANK_DEVICE void advance() { ++position_; }

  /// Tells the producer that this whole warp has finished with the stage before the current one.
  TWINRANK_DEVICE void release_previous() const {
    if (lane_index() == 0) memory_->empty[(position_ - 1) % kPipelineStages].arrive();
  }

 private:
  TWINRANK_DEVICE unsigned stage() const { return position_ % kPipelineStages; }
  TWINRANK_DEVICE unsigned lap_parity() const { return position_ / kPipelineStages % 2; }

  Memory* memory_;
  unsigned position_ = 0;
};

/// The number of K-tiles of `depth` terms. K = 0 runs one of zeros, as docs/arithmetic.md defines.
TWINRANK_DEVICE int k_tiles_of(const GemmProblem& problem, int depth) {
  return static_cast<int>(max_index(divide_up(problem.k, depth), 1));
}

/// Calls `body(index)` for each tile that this block computes.
template <typename Scheduler, typename Body>
TWINRANK_DEVICE void for_each_tile(const Scheduler& scheduler, const Body& body) {
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < scheduler.tiles(); index += gridDim.x) body(index);
}

/// Looks up a tile afresh, so that its fields take up no registers during the main loop.
template <typename Scheduler>
TWINRANK_DEVICE auto tile_again(const Scheduler& scheduler, unsigned index) {
  return scheduler.tile_at(static_cast<unsigned>(prevent_hoisting(index)));
}

/// Starts the copies of one operand's K-tile. A K-major operand is one box, and any other has a box
/// for each panel.
template <Major kMajor, std::size_t kBytes>
TWINRANK_DEVICE void start_boxes(std::array<std::byte, kBytes>& to, const CUtensorMap& map, int mn,
                                 int k, PhaseBarrier& full) {
  constexpr bool kIsKMajor = kMajor == Major::k;
  unrolled_for<(kIsKMajor ? 1 : kBytes / kPanelBytes)>([&](int panel) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(&to) + (panel * kPanelBytes)),
        "l"(&map), "r"(kIsKMajor ? k : mn + (panel * kWgmmaRows)), "r"(kIsKMajor ? mn : k),
        "r"(shared_address(&full))
        : "memory");
  });
}

/// A map in global memory needs this fence, or TMA may use a cached map from the same address.
TWINRANK_DEVICE void acquire_map(const CUtensorMap& map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(&map) : "memory");
}

/// The work of the producer's one copying thread. A K-tile has kDepth terms.
template <Major kMajorA, Major kMajorB, int kDepth, typename Scheduler>
TWINRANK_DEVICE void copy_operands(Ring ring, const Scheduler& scheduler, const TensorMaps& maps) {
  const ProblemMaps* acquired = &maps.single;
  for_each_tile(scheduler, [&](unsigned index) {
    const auto tile = scheduler.tile_at(index);
    const ProblemMaps* own = maps.table == nullptr ? &maps.single : maps.table + tile.group;
    if (own != acquired) {
      acquire_map(own->a);
      acquire_map(own->b);
      acquired = own;
    }
    const int k_tiles = k_tiles_of(tile.problem, kDepth);
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile, ring.advance()) {
      ring.wait_until_empty();
      ring.full().arrive_expecting(sizeof(Ring::Operands));
      start_boxes<kMajorA>(ring.operands().a, own->a, static_cast<int>(tile.row), k_tile * kDepth,
                           ring.full());
      start_boxes<kMajorB>(ring.operands().b, own->b, static_cast<int>(tile.column),
                           k_tile * kDepth, ring.full());
    }
  });
}

/// Runs `produce()` in the first warpgroup, and `consume(consumer)` in the others. The producer
/// hands most of its registers to the consumers.
template <typename Produce, typename Consume>
TWINRANK_DEVICE void split_roles(const Produce& produce, const Consume& consume) {
  // The shuffle shows the compiler that all lanes agree, so descriptors stay in uniform registers.
  const unsigned warpgroup = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0);
  if (warpgroup == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    produce();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(warpgroup - 1);
  }
}

/// Where a consumer's warp has its strip.
template <typename Tile>
TWINRANK_DEVICE StripPlace place_in(const Tile& tile) {
  return {tile, (warp_index() - (kWarpgroupThreads / kWarpLanes)) * kFragmentSide, 0};
}

/// sums += A B, as one tensor-core sum over all of K. A K-tile's wgmmas are queued before those of
/// the one before have finished, so the tensor cores never wait for this warpgroup.
template <typename Instruction>
TWINRANK_DEVICE void multiply_in_one_chain(TileStrip& sums, Ring& ring, unsigned consumer,
                                           int k_tiles) {
  pin(sums);
  int k_tile = 0;
#pragma unroll 1
  do {
    const unsigned a = shared_address(&ring.operands().a) + (consumer * kPanelBytes);
    const unsigned b = shared_address(&ring.operands().b);
    ring.wait_until_full();
    fence_accumulators();
    unrolled_for<kWgmmasPerPanel>([&](int step) {
      Instruction::start(sums, descriptor_of<Instruction::kMajorA>(a, step),
                         descriptor_of<Instruction::kMajorB>(b, step));
    });
    commit_wgmmas();
    wait_for_wgmmas<1>();
    if (k_tile > 0) ring.release_previous();
    ring.advance();
  } while (++k_tile < k_tiles);
  wait_for_wgmmas<0>();
  pin(sums);
  ring.release_previous();
}

/// Launches a kernel with one block for each SM, or for each tile if there are fewer.
template <typename Operands, typename Problem>
void launch_pipeline(LaunchContext& context,
                     void (*kernel)(Operands, PipelineScheduler<Problem>, TensorMaps),
                     const Operands& operands, const std::vector<Problem>& problems,
                     const std::vector<BoxedMatrix>& matrices) {
  const PipelineScheduler<Problem> scheduler(context, problems);
  const unsigned tiles = scheduler.grid(context).x;
  if (tiles == 0) return;
  int device = 0;
  int sms = 0;
  context.check(cudaGetDevice(&device));
  context.check(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));
  launch(context, kernel, static_cast<unsigned>(min_index(tiles, sms)), kPipelineThreads,
         Ring::kSharedBytes, operands, scheduler, make_tensor_maps(context, matrices));
}

}  // namespace twinrank::cuda::kernels
