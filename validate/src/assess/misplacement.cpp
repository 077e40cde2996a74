// Right values in wrong places: whole rows first, and then single elements.

#include <fmt/format.h>

#include <map>

#include "assess/patterns.h"

namespace twinrank::validate {
namespace {

/// So many elements in a row do not fit by chance.
constexpr std::int64_t kTellingRun = 16;

/// The row whose expected values these are. One that is itself wrong comes first, and then one on
/// the same rank, since ranks may hold copies.
std::optional<Row> home_of(const Row& row, const Shards& shards) {
  // A row that is nearly right would fit the same place of any copy.
  if (row.all_of([&](std::int64_t i) { return row.shard->would_fit(i, *row.shard, i); }))
    return std::nullopt;

  std::optional<Row> best;
  int best_score = -1;
  for (const Shard& shard : shards) {
    if (row_length_of(shard) != row.length) continue;
    for (Row home{&shard, 0, row.length}; home.first < shard.size(); home.first += row.length) {
      if (&shard == row.shard && home.first == row.first) continue;
      const bool fits = row.all_of([&](std::int64_t i) {
        return row.shard->would_fit(i, shard, home.first + i - row.first);
      });
      if (!fits) continue;
      const int score = (home.is_wrong() ? 2 : 0) + (&shard == row.shard ? 1 : 0);
      if (score > best_score) best = home;
      best_score = std::max(best_score, score);
    }
  }
  return best;
}

Finding moved(Finding::Kind kind, const char* unit, const Location& location,
              const Location& home) {
  return {kind,
          fmt::format("the {} at {} {} {}", unit, to_string(location),
                      kind == Finding::Kind::repeated ? "is a copy of that at" : "belongs at",
                      to_string(home)),
          location, home};
}

/// A search reads the whole output, so it takes a sample of the rows, of which most must be found.
std::vector<Finding> find_moved_rows(std::span<const Row> rows, const Shards& shards) {
  const std::int64_t sampled = std::min<std::int64_t>(std::ssize(rows), 16);
  std::map<Finding::Kind, Finding> firsts;
  std::int64_t unexplained = 0;
  for (std::int64_t turn = 0; turn < sampled; ++turn) {
    const Row& row = rows[turn * std::ssize(rows) / sampled];
    const std::optional<Row> home = home_of(row, shards);
    if (home) {
      const auto kind = home->is_wrong() ? Finding::Kind::misplaced : Finding::Kind::repeated;
      firsts.try_emplace(kind, moved(kind, "row", row.location(), home->location()));
    } else if (2 * ++unexplained > sampled) {
      return {};
    }
  }
  std::vector<Finding> findings;
  findings.reserve(firsts.size());
  for (auto& [kind, finding] : firsts) findings.push_back(std::move(finding));
  return findings;
}

/// Rows of one element each.
std::vector<Row> wrong_elements_in(std::span<const Row> rows) {
  std::vector<Row> elements;
  for (const Row& row : rows) {
    for (std::int64_t i = row.first; i < row.first + row.length; ++i) {
      if (row.shard->is_wrong(i)) elements.push_back({row.shard, i});
    }
  }
  return elements;
}

/// Whether they hold the values that they should, in some order.
bool are_shuffled(const std::vector<Row>& elements) {
  std::vector<Row> claimed = elements;
  std::vector<Row> expected = elements;
  std::ranges::sort(claimed, {}, [](const Row& at) { return at.shard->claimed(at.first); });
  std::ranges::sort(expected, {}, [](const Row& at) { return at.shard->expected(at.first); });
  double widest = 0;
  double sizes = 0;
  for (const Row& at : elements) {
    widest = std::max(widest, 6 * at.shard->deviation(at.first));
    sizes += std::abs(at.shard->expected(at.first));
  }
  // Where values lie closer together than their errors, any two such samples look alike.
  const auto count = static_cast<double>(elements.size());
  if (widest * std::sqrt(count) > 0.1 * sizes / count) return false;
  return std::ranges::equal(claimed, expected, [&](const Row& a, const Row& b) {
    return std::abs(a.shard->claimed(a.first) - b.shard->expected(b.first)) <= widest;
  });
}

/// For how many elements from there on the two go together. It tells equal values apart.
std::int64_t run_length(const Row& from, const Row& to) {
  const std::int64_t most =
      std::min({kTellingRun, from.shard->size() - from.first, to.shard->size() - to.first});
  std::int64_t length = 0;
  while (length < most && from.shard->would_fit(from.first + length, *to.shard, to.first + length))
    ++length;
  return length;
}

/// A flat buffer has no rows, so its chunks can start anywhere.
std::vector<Finding> find_copied_run(const Row& first, const Shards& shards) {
  // Noise on like values would fit anywhere.
  std::int64_t far_off = 0;
  for (std::int64_t i = first.first; i < std::min(first.first + kTellingRun, first.shard->size());
       ++i) {
    if (!first.shard->would_fit(i, *first.shard, i)) ++far_off;
  }
  if (2 * far_off < kTellingRun) return {};
  for (std::size_t turn = 0; turn < shards.size(); ++turn) {
    const Shard& shard = shards[(first.shard->rank() + turn) % shards.size()];
    for (Row home{&shard}; home.first < shard.size(); ++home.first) {
      if (run_length(first, home) < kTellingRun) continue;
      return {moved(home.is_wrong() ? Finding::Kind::misplaced : Finding::Kind::repeated,
                    "run of values", first.location(), home.location())};
    }
  }
  return {};
}

}  // namespace

std::vector<Finding> find_misplacement(std::span<const Row> rows, const Shards& shards) {
  // A shorter row would be found somewhere by chance.
  if (rows.front().length >= 3) {
    if (std::vector<Finding> findings = find_moved_rows(rows, shards); !findings.empty())
      return findings;
  }
  const std::vector<Row> elements = wrong_elements_in(rows);
  if (elements.size() < 2) return {};
  if (!are_shuffled(elements)) return find_copied_run(elements.front(), shards);
  const Row& first = elements.front();
  const auto others = std::span(elements).subspan(1);
  const Row& home = *std::ranges::max_element(
      others, {}, [&](const Row& other) { return run_length(first, other); });
  if (run_length(first, home) == 0) return {};
  return {moved(Finding::Kind::misplaced, "value", first.location(), home.location())};
}

}  // namespace twinrank::validate
