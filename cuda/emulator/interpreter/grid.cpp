// Runs a kernel's grid in the PTX interpreter, one block at a time. Within a block, each warp runs
// in turn up to the next __syncthreads, and then all warps pass that barrier together. A warp
// also stops at an mbarrier, and gets another turn once some phase has ended.

#include "interpreter/grid.h"

#include <fmt/format.h>

#include <algorithm>

#include "interpreter/opcodes.h"
#include "interpreter/warp_runner.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

/// Splits a linear index into x, y and z, with x varying fastest.
Dimensions coordinates_of(std::uint64_t index, const Dimensions& sizes) {
  return {static_cast<std::uint32_t>(index % sizes[0]),
          static_cast<std::uint32_t>(index / sizes[0] % sizes[1]),
          static_cast<std::uint32_t>(index / sizes[0] / sizes[1])};
}

/// The value of a special register that depends only on the lane.
Bits lane_register_value(std::string_view name, int lane) {
  const Bits below = (Bits{1} << lane) - 1;
  if (name == "%laneid") return lane;
  if (name == "%lanemask_lt") return below;
  if (name == "%lanemask_le") return (below << 1) | 1;
  if (name == "%lanemask_ge") return ~below;
  if (name == "%lanemask_gt") return ~below << 1;
  throw Violation(fmt::format("the register {} is not emulated", name));
}

class GridRunner {
 public:
  /// Shared memory is checked for races in cells. A cell is as large as the kernel's smallest
  /// shared-memory access, up to 4 bytes.
  GridRunner(Launch& launch, KernelMemory& global)
      : launch_(launch),
        program_(*launch.program),
        shared_(program_.static_shared_bytes + launch.dynamic_shared_bytes,
                program_.shared_cell_bytes) {
    const std::uint64_t warps = (volume(launch.block) + kWarpLanes - 1) / kWarpLanes;
    if (program_.is_asynchronous) shared_.use_clocks(static_cast<int>(warps));
    // The register file is kept between launches, because allocating it would take longer than
    // running most test kernels. It is leaked on purpose, because a program may still call CUDA
    // from its own static destructors.
    static std::vector<Lanes>& registers = *new std::vector<Lanes>;
    registers.resize(std::max(registers.size(), warps * program_.registers));
    for (std::uint64_t index = 0; index < warps; ++index) {
      Warp warp{.registers = &registers[index * program_.registers],
                .index = static_cast<int>(index),
                .global = &global,
                .shared = &shared_,
                .mbarriers = &mbarriers_,
                .parameters = launch.parameters};
      // Constants, and all special registers but blockIdx, are the same in every block, so they are
      // set only once.
      for (const auto& [register_index, value] : program_.constants)
        warp.registers[register_index].fill(value);
      set_special_registers(warp, [](std::string_view name) { return !is_block_index(name); });
      warps_.emplace_back(program_, std::move(warp));
    }
  }

  void run_block(std::uint64_t index) {
    block_ = coordinates_of(index, launch_.grid);
    shared_.start_block();
    mbarriers_.start_block();
    for (WarpRunner& runner : warps_) start(runner);
    while (const Instruction* barrier = run_to_barrier()) pass_barrier(*barrier);
  }

  std::uint64_t instructions_run() const {
    std::uint64_t count = 0;
    for (const WarpRunner& runner : warps_) count += runner.instructions_run();
    return count;
  }

 private:
  static bool is_block_index(std::string_view special) { return special.starts_with("%ctaid."); }

  /// Fills those special registers, such as %tid.x, that `is_wanted` selects.
  void set_special_registers(Warp& warp, bool (*is_wanted)(std::string_view)) const {
    for (const auto& [register_index, name] : program_.special_registers) {
      if (!is_wanted(name)) continue;
      Lanes& lanes = warp.registers[register_index];
      // A name such as %tid.y ends in its axis. %ctaid is blockIdx, %ntid is blockDim, %nctaid is
      // gridDim, and %tid is threadIdx.
      const std::size_t axis = name.back() - 'x';
      if (is_block_index(name)) {
        lanes.fill(block_.at(axis));
      } else if (name.starts_with("%ntid.") || name.starts_with("%nctaid.")) {
        lanes.fill((name.starts_with("%ntid.") ? launch_.block : launch_.grid).at(axis));
      } else {
        for_each_lane(kAllLanes, [&, special = name](int lane) {
          lanes[lane] = special.starts_with("%tid.")
                            ? coordinates_of(warp.thread(lane), launch_.block).at(axis)
                            : lane_register_value(special, lane);
        });
      }
    }
  }

  /// Resets a warp for a new block. The block's last warp may have fewer than 32 threads.
  void start(WarpRunner& runner) const {
    Warp& warp = runner.warp();
    set_special_registers(warp, is_block_index);
    warp.local.assign(program_.local_bytes * kWarpLanes, kPoison);
    // Drops any cp.async copies that the previous block never waited for.
    warp.copies.clear();
    warp.acquired_maps.clear();
    warp.wgmma = {};
    if (program_.is_asynchronous) warp.wgmma.registers.resize(program_.registers);
    const std::uint64_t threads = volume(launch_.block) - warp.thread(0);
    runner.start(threads >= kWarpLanes ? kAllLanes : (Mask{1} << threads) - 1);
  }

  /// Returns the barrier at which the block's warps wait, or null once every thread has exited.
  const Instruction* run_to_barrier() {
    while (true) {
      const std::uint64_t phases = mbarriers_.ended_phases();
      const Instruction* barrier = give_each_warp_a_turn();
      const auto waiting = std::ranges::find_if(warps_, &WarpRunner::waits_for_phase);
      if (waiting == warps_.end()) {
        require_whole_warpgroups();
        return barrier;
      }
      if (mbarriers_.ended_phases() == phases) {
        throw Violation(fmt::format(
            "deadlock: warp {} of block ({}, {}, {}) waits for an mbarrier's phase that never ends",
            waiting->warp().index, block_[0], block_[1], block_[2]));
      }
    }
  }

  void require_whole_warpgroups() {
    const auto history_of = [&](std::size_t warp) {
      return warp < warps_.size() ? warps_[warp].warp().wgmma.history : 0;
    };
    for (std::size_t first = 0; first < warps_.size(); first += kWarpgroupWarps) {
      for (std::size_t other = first + 1; other < first + kWarpgroupWarps; ++other) {
        if (history_of(other) == history_of(first)) continue;
        throw Violation(
            fmt::format("only some warps of a warpgroup run a wgmma or setmaxnreg, or "
                        "their operands differ: warps {} and {}",
                        first, other));
      }
    }
  }

  /// Runs each warp as far as it can go, and returns the barrier at which any of them wait.
  const Instruction* give_each_warp_a_turn() {
    const Instruction* barrier = nullptr;
    for (WarpRunner& runner : warps_) {
      try {
        const Instruction* reached = runner.run_to_barrier();
        if (reached != nullptr && barrier != nullptr && reached != barrier) {
          throw Violation("the warps of a block wait at different barriers");
        }
        if (reached != nullptr) barrier = reached;
      } catch (const Violation& problem) {
        // The message names the thread whose lane accessed memory last. For a bad access, that is
        // the thread at fault.
        const Warp& warp = runner.warp();
        throw Violation(fmt::format("{}\n  in `{}`, thread {} of block ({}, {}, {})",
                                    problem.what(), ptx::one_line(runner.current().text),
                                    warp.thread(warp.last_lane), block_[0], block_[1], block_[2]));
      }
    }
    return barrier;
  }

  void pass_barrier(const Instruction& barrier) {
    if (BarrierVote{barrier.variant} != BarrierVote::none) count_votes(barrier);
    shared_.pass_barrier();
    for (WarpRunner& runner : warps_) {
      if (runner.live_lanes() != 0) runner.pass_barrier();
    }
  }

  /// Computes the result of __syncthreads_or or __syncthreads_and. The instruction's operands are
  /// the destination, the barrier's number and the predicate.
  void count_votes(const Instruction& barrier) {
    bool any = false;
    bool all = true;
    for (WarpRunner& runner : warps_) {
      const Mask true_lanes = lanes_where(runner.warp().operand(barrier, 2)) & runner.live_lanes();
      any |= true_lanes != 0;
      all &= true_lanes == runner.live_lanes();
    }
    const bool outcome = BarrierVote{barrier.variant} == BarrierVote::any ? any : all;
    for (WarpRunner& runner : warps_) runner.warp().operand(barrier, 0).fill(outcome ? 1 : 0);
  }

  const Launch& launch_;
  const Program& program_;
  SharedMemory shared_;
  Mbarriers mbarriers_{shared_};
  std::vector<WarpRunner> warps_;
  Dimensions block_{};
};

}  // namespace

std::uint64_t run_grid(Launch& launch, GlobalMemory& memory, const StreamOp& stream_op) {
  KernelMemory global(memory, stream_op);
  GridRunner runner(launch, global);
  for (std::uint64_t block = 0; block < volume(launch.grid); ++block) runner.run_block(block);
  // Passes the kernel's global-memory accesses to the detector of races between streams.
  global.record_uses();
  return runner.instructions_run();
}

}  // namespace twinrank::emulator
