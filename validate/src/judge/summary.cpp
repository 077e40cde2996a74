// Condenses the judged elements of one output into a verdict, error statistics and a heat map. A
// Shard is one rank's tensor, and `Shard::error` is measured in standard deviations of the allowed
// rounding error.

#include "judge/summary.h"

#include <algorithm>
#include <cmath>

#include "twinrank/core/internal/memory.h"

namespace twinrank::validate {
namespace {

/// The error map's largest height and width, which keeps reports small.
constexpr std::int64_t kMostCells = 64;

/// Cuts `count` items into equal cells, of which only the last may be shorter. Returns the start of
/// each cell, followed by `count`.
std::vector<std::int64_t> cell_edges(std::int64_t count) {
  std::vector<std::int64_t> edges;
  for (std::int64_t edge = 0; edge < count; edge += internal::divide_up(count, kMostCells)) {
    edges.push_back(edge);
  }
  edges.push_back(count);
  return edges;
}

double root_mean(double squares, double count) {
  return count == 0 ? 0 : std::sqrt(squares / count);
}

/// The columns are positions: token indices, or flat indices if the output has no token axis.
ErrorMap error_map_of(const Shards& shards, const Layout& layout) {
  std::int64_t positions = 1;
  for (const Shard& shard : shards)
    positions = std::max(positions, layout.positions_in(shard.shape()));
  ErrorMap map{layout.token_axis, cell_edges(std::ssize(shards)), cell_edges(positions)};
  map.cells.assign(map.rank_edges.size() - 1,
                   std::vector<ErrorMap::Cell>(map.position_edges.size() - 1));
  const std::int64_t ranks_per_cell = map.rank_edges[1];
  const std::int64_t positions_per_cell = map.position_edges[1];
  // Each cell's error_ratio holds a sum of squares, until the last loop takes the root mean.
  for (const Shard& shard : shards) {
    std::vector<ErrorMap::Cell>& row = map.cells[shard.rank() / ranks_per_cell];
    for (std::int64_t i = 0; i < shard.size(); ++i) {
      ErrorMap::Cell& cell = row[layout.position_of(shard.shape(), i) / positions_per_cell];
      ++cell.elements;
      if (shard.is_wrong(i)) ++cell.wrong_elements;
      if (std::isfinite(shard.error(i))) cell.error_ratio += square(shard.error(i));
    }
  }
  for (std::vector<ErrorMap::Cell>& row : map.cells) {
    for (ErrorMap::Cell& cell : row) {
      cell.error_ratio = root_mean(cell.error_ratio, static_cast<double>(cell.elements));
    }
  }
  return map;
}

/// Sets `error_ratio`, `relative_error` and `excused_nans`, which assess.h defines.
void add_error_statistics(const Shards& shards, OutputAssessment& output) {
  double squared_ratios = 0;
  double ratio_count = 0;
  double squared_errors = 0;
  double squared_values = 0;
  for (const Shard& shard : shards) {
    for (std::int64_t i = 0; i < shard.size(); ++i) {
      const double expected = shard.expected(i);
      const double error = shard.claimed(i) - expected;
      if (std::isnan(error) && std::isfinite(expected) && !shard.is_wrong(i)) ++output.excused_nans;
      if (!std::isfinite(error)) continue;
      squared_errors += square(error);
      squared_values += square(expected);
      // Exact zeros are left out, or padding would dilute the ratio.
      if (!std::isfinite(shard.error(i)) || (error == 0 && expected == 0)) continue;
      squared_ratios += square(shard.error(i));
      ++ratio_count;
    }
  }
  output.error_ratio = root_mean(squared_ratios, ratio_count);
  output.relative_error = squared_errors == 0 ? 0 : std::sqrt(squared_errors / squared_values);
}

/// The worst element has the largest absolute error, and a NaN counts as an infinite error.
void add_first_and_worst(const Shards& shards, OutputAssessment& output) {
  double farthest = -1;
  for (const Shard& shard : shards) {
    for (std::int64_t i = 0; i < shard.size(); ++i) {
      if (!shard.is_wrong(i)) continue;
      if (!output.first) output.first = shard.mismatch_at(i);
      const double gap = std::abs(shard.claimed(i) - shard.expected(i));
      if (const double distance = std::isnan(gap) ? HUGE_VAL : gap; distance > farthest) {
        farthest = distance;
        output.worst = shard.mismatch_at(i);
      }
    }
  }
}

}  // namespace

OutputAssessment summarise(const Shards& shards, const Layout& layout) {
  OutputAssessment output{.may_round = std::ranges::any_of(shards, &Shard::may_round),
                          .map = error_map_of(shards, layout)};
  for (const Shard& shard : shards) {
    output.elements += shard.shape().elements();
    if (shard.is_wrong()) output.wrong_ranks.push_back(shard.rank());
    output.wrong_elements += shard.wrong_elements() + std::abs(shard.surplus());
  }
  const Verdict if_correct = output.may_round ? Verdict::within_rounding : Verdict::identical;
  output.verdict = output.wrong_ranks.empty() ? if_correct : Verdict::wrong;
  add_error_statistics(shards, output);
  add_first_and_worst(shards, output);
  return output;
}

}  // namespace twinrank::validate
