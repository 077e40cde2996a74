// Groups the equal rows or columns of a matrix by their hashes.

#include "catalogue/references/repeats.h"

#include <algorithm>
#include <utility>

namespace twinrank::validate::references {

Repeats repeats_among(std::span<const LineHash> lines) {
  std::vector<std::pair<std::uint64_t, std::int64_t>> sorted;
  for (std::int64_t i = 0; i < std::ssize(lines); ++i) {
    if (lines[i].bits != 0) sorted.emplace_back(lines[i].bits, i);
  }
  std::ranges::sort(sorted);
  Repeats repeats;
  for (std::size_t i = 1; i < sorted.size(); ++i) {
    if (sorted[i].first != sorted[i - 1].first) continue;
    if (i == 1 || sorted[i].first != sorted[i - 2].first) repeats.push_back({sorted[i - 1].second});
    repeats.back().push_back(sorted[i].second);
  }
  return repeats;
}

std::vector<double> copies_of_each(const Repeats& repeats, std::int64_t lines) {
  std::vector<double> copies(lines, 1);
  for (const std::vector<std::int64_t>& equal : repeats) {
    for (const std::int64_t line : equal) copies[line] = static_cast<double>(equal.size());
  }
  return copies;
}

double share_of_equal_pairs(const Repeats& repeats, std::int64_t terms) {
  const auto pairs_among = [](std::int64_t n) { return static_cast<double>(n * (n - 1)); };
  double pairs = 0;
  for (const std::vector<std::int64_t>& equal : repeats) pairs += pairs_among(std::ssize(equal));
  return pairs == 0 ? 0 : std::min(1.0, pairs / pairs_among(terms));
}

}  // namespace twinrank::validate::references
