#include "assess/summary.h"

#include "twinrank/core/internal/memory.h"

namespace twinrank::validate {
namespace {

using references::square;

constexpr std::int64_t kMostCells = 64;

std::vector<std::int64_t> edges_for(std::int64_t count) {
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

ErrorMap map_of(const Shards& shards, const Layout& layout) {
  std::int64_t positions = 1;
  for (const Shard& shard : shards)
    positions = std::max(positions, layout.positions_in(shard.shape()));
  ErrorMap map{layout.token_axis, edges_for(std::ssize(shards)), edges_for(positions)};
  map.cells.assign(map.rank_edges.size() - 1,
                   std::vector<ErrorMap::Cell>(map.position_edges.size() - 1));
  for (const Shard& shard : shards) {
    std::vector<ErrorMap::Cell>& row = map.cells[shard.rank() / map.rank_edges[1]];
    for (std::int64_t i = 0; i < shard.size(); ++i) {
      ErrorMap::Cell& cell = row[layout.position_of(shard.shape(), i) / map.position_edges[1]];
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

void add_errors(const Shards& shards, OutputAssessment& output) {
  double ratios = 0;
  double counted = 0;
  double errors = 0;
  double values = 0;
  for (const Shard& shard : shards) {
    for (std::int64_t i = 0; i < shard.size(); ++i) {
      const double expected = shard.expected(i);
      const double error = shard.claimed(i) - expected;
      if (std::isnan(error) && std::isfinite(expected) && !shard.is_wrong(i)) ++output.excused_nans;
      if (!std::isfinite(error)) continue;
      errors += square(error);
      values += square(expected);
      if (!std::isfinite(shard.error(i)) || (error == 0 && expected == 0)) continue;
      ratios += square(shard.error(i));
      ++counted;
    }
  }
  output.error_ratio = root_mean(ratios, counted);
  output.relative_error = errors == 0 ? 0 : std::sqrt(errors / values);
}

/// The worst is the farthest from its value, and a NaN is farthest of all.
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
                          .map = map_of(shards, layout)};
  for (const Shard& shard : shards) {
    if (shard.is_wrong()) output.wrong_ranks.push_back(shard.rank());
    output.wrong_elements += shard.wrong_elements() + std::abs(shard.surplus());
  }
  output.verdict = output.wrong_ranks.empty() ? Verdict::within_rounding : Verdict::wrong;
  add_errors(shards, output);
  add_first_and_worst(shards, output);
  return output;
}

}  // namespace twinrank::validate
