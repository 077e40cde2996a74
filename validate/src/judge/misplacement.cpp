// Finds correct values in the wrong place, as a wrong reshape, offset or rank order leaves them.
// The search tries whole rows first, and then single elements. A value's "origin" is where it
// belongs. "Claimed" values come from the code under test, and "expected" values from the
// reference.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "judge/patterns.h"

namespace twinrank::validate {
namespace {

/// This many consecutive elements do not match another place by chance.
constexpr std::int64_t kConvincingRun = 16;

/// Finds a row whose expected values match the claimed values of `row`. A replicated tensor gives
/// several matches, so the search prefers a row that is itself wrong, and then a row on the same
/// rank.
std::optional<Row> find_origin(const Row& row, const Shards& shards) {
  // A row that is nearly correct would match its own copy on any other rank.
  if (row.all_of([&](std::int64_t i) { return row.shard->would_fit(i, *row.shard, i); }))
    return std::nullopt;

  std::optional<Row> best;
  int best_score = -1;
  for (const Shard& shard : shards) {
    if (row_length_of(shard) != row.length) continue;
    for (Row origin{&shard, 0, row.length}; origin.first < shard.size();
         origin.first += row.length) {
      if (&shard == row.shard && origin.first == row.first) continue;
      const bool fits = row.all_of([&](std::int64_t i) {
        return row.shard->would_fit(i, shard, origin.first + i - row.first);
      });
      if (!fits) continue;
      const int score = (origin.is_wrong() ? 2 : 0) + (&shard == row.shard ? 1 : 0);
      if (score > best_score) best = origin;
      best_score = std::max(best_score, score);
    }
  }
  return best;
}

Finding misplacement_finding(Finding::Kind kind, const char* unit, const Location& location,
                             const Location& origin) {
  return {kind,
          fmt::format("the {} at {} {} {}", unit, to_string(location),
                      kind == Finding::Kind::repeated ? "is a copy of the one at" : "belongs at",
                      to_string(origin)),
          location, origin};
}

/// Each search for an origin reads the whole output, so only a few evenly spaced wrong rows are
/// tried. At least half of the tried rows must have an origin.
std::vector<Finding> find_moved_rows(std::span<const Row> rows, const Shards& shards) {
  constexpr std::int64_t kMostSampledRows = 16;
  const std::int64_t sampled = std::min<std::int64_t>(std::ssize(rows), kMostSampledRows);
  std::map<Finding::Kind, Finding> first_of_kind;
  std::int64_t unexplained = 0;
  for (std::int64_t n = 0; n < sampled; ++n) {
    const Row& row = rows[n * std::ssize(rows) / sampled];
    const std::optional<Row> origin = find_origin(row, shards);
    if (origin) {
      // If the origin holds its own correct values too, the row was copied and not moved.
      const auto kind = origin->is_wrong() ? Finding::Kind::misplaced : Finding::Kind::repeated;
      first_of_kind.try_emplace(
          kind, misplacement_finding(kind, "row", row.location(), origin->location()));
    } else if (2 * ++unexplained > sampled) {
      return {};
    }
  }
  std::vector<Finding> findings;
  findings.reserve(first_of_kind.size());
  for (auto& [kind, finding] : first_of_kind) findings.push_back(std::move(finding));
  return findings;
}

/// Returns each wrong element as a row of length 1.
std::vector<Row> wrong_elements_in(std::span<const Row> rows) {
  std::vector<Row> elements;
  for (const Row& row : rows) {
    for (std::int64_t i = row.first; i < row.first + row.length; ++i) {
      if (row.shard->is_wrong(i)) elements.push_back({row.shard, i});
    }
  }
  return elements;
}

/// Whether the elements' claimed values are a permutation of their expected values.
bool are_permuted(const std::vector<Row>& elements) {
  std::vector<Row> claimed = elements;
  std::vector<Row> expected = elements;
  std::ranges::sort(claimed, {}, [](const Row& at) { return at.shard->claimed(at.first); });
  std::ranges::sort(expected, {}, [](const Row& at) { return at.shard->expected(at.first); });
  // Sorting pairs each claimed value with an expected value. A pair may differ by 6 standard
  // deviations of rounding error, the same limit as in `Shard::would_fit`.
  double tolerance = 0;
  double magnitude_sum = 0;
  for (const Row& at : elements) {
    tolerance = std::max(tolerance, 6 * at.shard->deviation(at.first));
    magnitude_sum += std::abs(at.shard->expected(at.first));
  }
  // Two unrelated sorted samples of n values differ by about their magnitude / sqrt(n). Unless the
  // tolerance is far below that, any values would pass as a permutation.
  const auto count = static_cast<double>(elements.size());
  if (tolerance * std::sqrt(count) > 0.1 * magnitude_sum / count) return false;
  return std::ranges::equal(claimed, expected, [&](const Row& a, const Row& b) {
    return std::abs(a.shard->claimed(a.first) - b.shard->expected(b.first)) <= tolerance;
  });
}

/// How many consecutive claimed values, starting at `from`, match the expected values starting at
/// `to`. The longest run picks the origin among elements that have equal values.
std::int64_t run_length(const Row& from, const Row& to) {
  const std::int64_t longest =
      std::min({kConvincingRun, from.shard->size() - from.first, to.shard->size() - to.first});
  std::int64_t length = 0;
  while (length < longest &&
         from.shard->would_fit(from.first + length, *to.shard, to.first + length))
    ++length;
  return length;
}

/// Finds the origin of the run of values at `first`. The origin may start at any element, because
/// the chunks of a flat buffer are not aligned to rows.
std::vector<Finding> find_copied_run(const Row& first, const Shards& shards) {
  // Most of the run must be clearly wrong. Otherwise a nearly constant tensor would match anywhere.
  std::int64_t far_from_expected = 0;
  for (std::int64_t i = first.first;
       i < std::min(first.first + kConvincingRun, first.shard->size()); ++i) {
    if (!first.shard->would_fit(i, *first.shard, i)) ++far_from_expected;
  }
  if (2 * far_from_expected < kConvincingRun) return {};
  // The search starts on the run's own rank, so that a replicated tensor reports the local origin.
  for (std::size_t n = 0; n < shards.size(); ++n) {
    const Shard& shard = shards[(first.shard->rank() + n) % shards.size()];
    for (Row origin{&shard}; origin.first < shard.size(); ++origin.first) {
      if (run_length(first, origin) < kConvincingRun) continue;
      return {misplacement_finding(
          origin.is_wrong() ? Finding::Kind::misplaced : Finding::Kind::repeated, "run of values",
          first.location(), origin.location())};
    }
  }
  return {};
}

}  // namespace

std::vector<Finding> find_misplacement(std::span<const Row> rows, const Shards& shards) {
  // A row of one or two elements would match somewhere by chance.
  if (rows.front().length >= 3) {
    if (std::vector<Finding> findings = find_moved_rows(rows, shards); !findings.empty())
      return findings;
  }
  // No whole rows moved. If the wrong values are a permutation of the expected ones, the first
  // wrong value belongs at another wrong element. Otherwise the values may be a copy of a correct
  // run.
  const std::vector<Row> elements = wrong_elements_in(rows);
  if (elements.size() < 2) return {};
  if (!are_permuted(elements)) return find_copied_run(elements.front(), shards);
  const Row& first = elements.front();
  const auto others = std::span(elements).subspan(1);
  const Row& origin = *std::ranges::max_element(
      others, {}, [&](const Row& other) { return run_length(first, other); });
  if (run_length(first, origin) == 0) return {};
  return {
      misplacement_finding(Finding::Kind::misplaced, "value", first.location(), origin.location())};
}

}  // namespace twinrank::validate
