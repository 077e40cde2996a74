// Converts an all-to-all's split sizes between a list by member and runs of equal sizes.

#include "twinrank/core/internal/trace/split_sizes.h"

#include <algorithm>

namespace twinrank::trace {
namespace {

void append_run(std::vector<SplitSizes::Run>& runs, const SplitSizes::Run& run) {
  if (!runs.empty() && runs.back().rows == run.rows) {
    runs.back().end = run.end;
  } else {
    runs.push_back(run);
  }
}

}  // namespace

// Both constructors keep a copy of the joined runs, which has no spare capacity.

SplitSizes::SplitSizes(std::span<const std::int64_t> rows_by_member) {
  std::vector<Run> joined;
  for (int member = 0; member < std::ssize(rows_by_member); ++member) {
    append_run(joined, {rows_by_member[member], member, member + 1});
  }
  runs_ = std::make_shared<const std::vector<Run>>(joined);
}

SplitSizes::SplitSizes(const std::vector<Run>& runs) {
  std::vector<Run> joined;
  for (const Run& run : runs) append_run(joined, run);
  runs_ = std::make_shared<const std::vector<Run>>(joined);
}

std::int64_t SplitSizes::total_rows() const {
  std::int64_t total = 0;
  for (const Run& run : runs()) total += run.rows * (run.end - run.first);
  return total;
}

std::vector<std::int64_t> SplitSizes::rows_by_member() const {
  std::vector<std::int64_t> rows;
  for (const Run& run : runs()) rows.resize(run.end, run.rows);
  return rows;
}

bool SplitSizes::operator==(const SplitSizes& other) const {
  return std::ranges::equal(runs(), other.runs());
}

}  // namespace twinrank::trace
