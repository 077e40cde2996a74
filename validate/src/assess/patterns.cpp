#include "assess/patterns.h"

#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

using internal::counted;
using references::square;

std::vector<Row> wrong_rows_of(const Shards& shards) {
  std::vector<Row> rows;
  for (const Shard& shard : shards) {
    const std::int64_t length = row_length_of(shard);
    for (Row row{&shard, 0, length}; row.first < shard.size(); row.first += length) {
      if (row.is_wrong()) rows.push_back(row);
    }
  }
  return rows;
}

/// Of jagged tensors.
std::optional<Finding> find_wrong_length(const Shards& shards) {
  const auto odd =
      std::ranges::find_if(shards, [](const Shard& shard) { return shard.surplus() != 0; });
  if (odd == shards.end()) return std::nullopt;
  std::int64_t first = 0;
  while (first < odd->size() && !odd->is_wrong(first)) ++first;
  const std::int64_t wanted = odd->shape().elements();
  return Finding{odd->surplus() < 0 ? Finding::Kind::missing : Finding::Kind::repeated,
                 fmt::format("rank {} has {} where it should have {}, and they part at [{}]",
                             odd->rank(), counted(wanted + odd->surplus(), "value"), wanted, first),
                 odd->location_of(first)};
}

/// Takes the rows that it explains out of the list, as the next one does.
std::optional<Finding> take_non_finite(std::vector<Row>& rows) {
  std::optional<Mismatch> first;
  std::int64_t count = 0;
  std::erase_if(rows, [&](const Row& row) {
    const Shard& shard = *row.shard;
    const std::int64_t before = count;
    for (std::int64_t i = row.first; i < row.first + row.length; ++i) {
      if (!shard.is_wrong(i) || std::isfinite(shard.claimed(i) - shard.expected(i))) continue;
      if (count++ == 0) first = shard.mismatch_at(i);
    }
    return count > before;
  });
  if (!first) return std::nullopt;
  return Finding{Finding::Kind::non_finite,
                 fmt::format("{} with a NaN or an infinity on one side; {} is {} and should be {}",
                             counted(count, "element"), to_string(first->location), first->value,
                             first->expected),
                 first->location};
}

std::optional<Finding> take_zero_rows(std::vector<Row>& rows) {
  const auto is_zero = [](const Row& row) {
    return row.all_of([&](std::int64_t i) { return row.shard->claimed(i) == 0; });
  };
  const auto is_zero_where_wrong = [](const Row& row) {
    return row.all_of(
        [&](std::int64_t i) { return !row.shard->is_wrong(i) || row.shard->claimed(i) == 0; });
  };
  if (rows.empty()) return std::nullopt;
  const bool only_zeros = std::ranges::all_of(rows, is_zero_where_wrong);
  // Among other wrong elements, a lone zero is no sign of anything.
  if (!only_zeros && rows.front().length == 1) return std::nullopt;
  const bool whole_rows = !only_zeros || std::ranges::all_of(rows, is_zero);
  const auto first = whole_rows ? std::ranges::find_if(rows, is_zero) : rows.begin();
  if (first == rows.end()) return std::nullopt;
  std::int64_t index = first->first;
  while (!whole_rows && !first->shard->is_wrong(index)) ++index;
  const Location location = first->shard->location_of(index);
  const char* unit = first->length == 1 ? "element" : "row";
  const std::size_t count =
      std::erase_if(rows, [&](const Row& row) { return only_zeros || is_zero(row); });
  return Finding{Finding::Kind::missing,
                 fmt::format("zeros stand for {}{}, from {}", whole_rows ? "" : "part of ",
                             counted(count, unit), to_string(location)),
                 location};
}

std::optional<Finding> find_boundaries(const Shards& shards, const Layout& layout) {
  constexpr std::int64_t kWidestMargin = 32;
  const std::int64_t piece = layout.piece_tokens;
  if (piece < 4 || layout.group_size == 1) return std::nullopt;
  std::int64_t after_start = 0;
  std::int64_t before_end = 0;
  std::int64_t nearest = piece;
  bool past_the_very_start = false;
  for (const Shard& shard : shards) {
    for (std::int64_t i = 0; i < shard.size(); ++i) {
      if (!shard.is_wrong(i)) continue;
      const std::int64_t position = layout.position_of(shard.shape(), i);
      const std::int64_t offset = position % piece;
      const bool at_start = 2 * offset < piece;
      const std::int64_t depth = at_start ? offset + 1 : piece - offset;
      std::int64_t& margin = at_start ? after_start : before_end;
      margin = std::max(margin, depth);
      nearest = std::min(nearest, depth);
      past_the_very_start |= shard.rank() % layout.group_size > 0 || 2 * position >= piece;
    }
  }
  if (!past_the_very_start || nearest > 1 || 2 * (after_start + before_end) > piece ||
      std::max(after_start, before_end) > kWidestMargin) {
    return std::nullopt;
  }
  std::string margins = after_start > 0 ? "the first " + counted(after_start, "token") : "";
  if (after_start > 0 && before_end > 0) margins += " or ";
  if (before_end > 0) margins += "the last " + counted(before_end, "token");
  return Finding{Finding::Kind::shard_boundaries,
                 fmt::format("every error is in {} of a shard of {}", margins, piece)};
}

}  // namespace

std::vector<Finding> find_patterns(const Shards& shards, const Layout& layout) {
  if (const auto length = find_wrong_length(shards)) return {*length};
  std::vector<Finding> findings;
  const auto add = [&](std::optional<Finding> finding) {
    if (finding) findings.push_back(std::move(*finding));
    return finding.has_value();
  };
  std::vector<Row> rows = wrong_rows_of(shards);
  // Zeros of the other sign follow none of the patterns.
  std::erase_if(rows, [](const Row& row) {
    return row.all_of(
        [&](std::int64_t i) { return row.shard->claimed(i) == row.shard->expected(i); });
  });
  add(take_non_finite(rows));
  add(take_zero_rows(rows));
  if (!rows.empty() && !add(find_scaling(rows, layout))) {
    for (Finding& finding : find_misplacement(rows, shards)) add(std::move(finding));
  }
  add(find_boundaries(shards, layout));
  return findings;
}

bool looks_like_noise(const Shards& shards) {
  double elements = 0;
  double excessive = 0;
  double errors = 0;
  double values = 0;
  double overlap = 0;
  for (const Shard& shard : shards) {
    for (std::int64_t i = 0; shard.is_wrong() && i < shard.size(); ++i) {
      const double error = shard.claimed(i) - shard.expected(i);
      if (shard.expected(i) == 0 && error == 0) continue;
      ++elements;
      if (shard.error(i) > 2) ++excessive;
      errors += square(error);
      values += square(shard.expected(i));
      overlap += error * shard.expected(i);
    }
  }
  const bool is_widespread = excessive > elements / 10;
  const bool is_small = errors < square(0.25) * values;
  const bool follows_the_values = square(overlap) > square(0.7) * errors * values;
  return is_widespread && is_small && !follows_the_values;
}

}  // namespace twinrank::validate
