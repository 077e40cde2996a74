#pragma once

// Maps thread blocks to the output tiles of a grouped GEMM. One launch computes every problem of
// the group, such as all of a rank's experts, and numbers all their tiles.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

/// One tile's problem, that problem's index in the group, and the tile's first row and column.
template <typename Problem>
struct TileOf {
  Problem problem;
  Index group;
  Index row, column;
};

using OutputTile = TileOf<GemmProblem>;

/// Built on the host, and passed to the kernel by value.
template <int kTileRows, int kTileColumns, typename Problem = GemmProblem>
class TileScheduler {
 public:
  TileScheduler(LaunchContext& context, const std::vector<Problem>& problems) {
    std::vector<ScheduledProblem> scheduled;
    for (Index group = 0; group < std::ssize(problems); ++group) {
      const Problem& problem = problems[group];
      if (problem.m == 0 || problem.n == 0) continue;
      scheduled.push_back({problem, group, tiles_});
      tiles_ += divide_up(problem.m, kTileRows) * divide_up(problem.n, kTileColumns);
    }
    problem_count_ = std::ssize(scheduled);
    if (problem_count_ == 1) single_problem_ = scheduled.front();
    if (problem_count_ > 1) table_ = context.upload(scheduled);
  }

  /// A grid with one block for each tile. This function refuses 2^31 tiles or more, so the kernels
  /// number them in 32 bits.
  dim3 grid(const LaunchContext& context) const { return grid_of_tiles(context, tiles_); }

  TWINRANK_DEVICE unsigned tiles() const { return static_cast<unsigned>(tiles_); }
  TWINRANK_DEVICE TileOf<Problem> tile_of_this_block() const { return tile_at(blockIdx.x); }

  TWINRANK_DEVICE TileOf<Problem> tile_at(unsigned index) const {
    const auto starts_by_this_tile = [&](Index i) { return table_[i].tiles_before <= index; };
    ScheduledProblem scheduled = single_problem_;
    if (problem_count_ > 1)
      scheduled = table_[partition_point(problem_count_, starts_by_this_tile) - 1];
    // Thread-block swizzle: consecutive tiles go down a band of 8 tile rows before they move to the
    // next column. Blocks that run together then share rows of A and columns of B in L2.
    constexpr unsigned kBandHeight = 8;
    const auto tile = static_cast<unsigned>(index - scheduled.tiles_before);
    const auto rows = static_cast<unsigned>(divide_up(scheduled.problem.m, kTileRows));
    const auto columns = static_cast<unsigned>(divide_up(scheduled.problem.n, kTileColumns));
    const unsigned first_row = tile / columns / kBandHeight * kBandHeight;
    // The last band may have fewer than 8 tile rows.
    const unsigned height = min(rows - first_row, kBandHeight);
    const unsigned index_in_band = tile - (first_row * columns);
    return {scheduled.problem, scheduled.group,
            Index{first_row + (index_in_band % height)} * kTileRows,
            Index{index_in_band / height} * kTileColumns};
  }

 private:
  struct ScheduledProblem {
    Problem problem;
    Index group;
    /// The number of tiles in all earlier problems.
    Index tiles_before;
  };

  /// A single problem is passed in the kernel's arguments, which saves uploading a table.
  ScheduledProblem single_problem_{};
  const ScheduledProblem* table_ = nullptr;
  Index problem_count_ = 0;
  Index tiles_ = 0;
};

}  // namespace twinrank::cuda::kernels
