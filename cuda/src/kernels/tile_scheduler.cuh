#pragma once

// Maps thread blocks to the output tiles of a grouped GEMM. One launch computes every problem of
// the group, such as all of a rank's experts, with one block for each tile.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

/// One GEMM of the group, and where its tiles start in the grid.
struct ScheduledProblem {
  GemmProblem problem;
  /// The number of tiles in all earlier problems.
  Index tiles_before;
};

/// One block's problem, and the first row and column of the block's tile.
struct OutputTile {
  GemmProblem problem;
  Index row, column;
};

/// Built on the host, and passed to the kernel by value.
template <int kTileRows, int kTileColumns>
class TileScheduler {
 public:
  TileScheduler(LaunchContext& context, const std::vector<GemmProblem>& problems) {
    std::vector<ScheduledProblem> scheduled;
    for (const GemmProblem& problem : problems) {
      if (problem.m == 0 || problem.n == 0) continue;
      scheduled.push_back({problem, tiles_});
      tiles_ += divide_up(problem.m, kTileRows) * divide_up(problem.n, kTileColumns);
    }
    problem_count_ = std::ssize(scheduled);
    if (problem_count_ == 1) single_problem_ = scheduled.front();
    if (problem_count_ > 1) table_ = context.upload(scheduled);
  }

  dim3 grid(const LaunchContext& context) const { return grid_of_tiles(context, tiles_); }

  TWINRANK_DEVICE OutputTile tile_of_this_block() const {
    // Thread-block swizzle: consecutive blocks go down a group of 8 tile rows before they move to
    // the next column. Blocks that run together then share rows of A and columns of B in L2.
    constexpr Index kGroupHeight = 8;
    const auto starts_by_this_block = [&](Index i) { return table_[i].tiles_before <= blockIdx.x; };
    ScheduledProblem scheduled = single_problem_;
    if (problem_count_ > 1)
      scheduled = table_[partition_point(problem_count_, starts_by_this_block) - 1];
    const Index tile = blockIdx.x - scheduled.tiles_before;
    const Index tiles_per_group = kGroupHeight * divide_up(scheduled.problem.n, kTileColumns);
    const Index first_tile_row = tile / tiles_per_group * kGroupHeight;
    // The last group of tile rows may have fewer than 8.
    const Index height =
        min_index(divide_up(scheduled.problem.m, kTileRows) - first_tile_row, kGroupHeight);
    const Index index_in_group = tile % tiles_per_group;
    return {scheduled.problem, (first_tile_row + (index_in_group % height)) * kTileRows,
            index_in_group / height * kTileColumns};
  }

 private:
  /// A single problem is passed in the kernel's arguments, which saves uploading a table.
  ScheduledProblem single_problem_{};
  const ScheduledProblem* table_ = nullptr;
  Index problem_count_ = 0;
  Index tiles_ = 0;
};

}  // namespace twinrank::cuda::kernels
