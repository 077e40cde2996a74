// Looks for the cause of a wrong output in the pattern of its errors: a wrong length, NaNs, zeros,
// or errors only at shard boundaries. scaling.cpp and misplacement.cpp search for two more
// patterns. A Shard is one rank's tensor, with the "claimed" values of the code under test and the
// "expected" values of the reference.

#include "judge/patterns.h"

#include <cmath>

#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

using internal::counted;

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

/// Finds a jagged tensor that is too short or too long.
std::optional<Finding> find_wrong_length(const Shards& shards) {
  const auto shard =
      std::ranges::find_if(shards, [](const Shard& each) { return each.surplus() != 0; });
  if (shard == shards.end()) return std::nullopt;
  std::int64_t first = 0;
  while (first < shard->size() && !shard->is_wrong(first)) ++first;
  const std::int64_t wanted = shard->shape().elements();
  return Finding{
      shard->surplus() < 0 ? Finding::Kind::missing : Finding::Kind::repeated,
      fmt::format("rank {} has {} but should have {}, and the first difference is at [{}]",
                  shard->rank(), counted(wanted + shard->surplus(), "value"), wanted, first),
      shard->location_of(first)};
}

/// Finds wrong elements whose claimed or expected value is NaN or infinite, and removes their rows
/// from `rows`.
std::optional<Finding> extract_non_finite_rows(std::vector<Row>& rows) {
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
  return Finding{
      Finding::Kind::non_finite,
      fmt::format(
          "{} where the value or the expected value is NaN or infinite; {} is {} and should be {}",
          counted(count, "element"), to_string(first->location), first->value, first->expected),
      first->location};
}

/// Finds zeros in place of values, as a buffer that was never written has, and removes the rows
/// that the zeros explain from `rows`.
std::optional<Finding> extract_zero_rows(std::vector<Row>& rows) {
  const auto is_zero = [](const Row& row) {
    return row.all_of([&](std::int64_t i) { return row.shard->claimed(i) == 0; });
  };
  const auto is_zero_where_wrong = [](const Row& row) {
    return row.all_of(
        [&](std::int64_t i) { return !row.shard->is_wrong(i) || row.shard->claimed(i) == 0; });
  };
  if (rows.empty()) return std::nullopt;
  // If every wrong element is 0, zeros explain all the rows, even rows that are only partly zero.
  // Otherwise they explain only the rows that are zero throughout.
  const bool only_zeros = std::ranges::all_of(rows, is_zero_where_wrong);
  // In a vector that has other errors too, a single zero may be chance.
  if (!only_zeros && rows.front().length == 1) return std::nullopt;
  const bool whole_rows = !only_zeros || std::ranges::all_of(rows, is_zero);
  const auto first = whole_rows ? std::ranges::find_if(rows, is_zero) : rows.begin();
  if (first == rows.end()) return std::nullopt;
  // The finding points at the start of a zero row, or at the first wrong element of a partial one.
  std::int64_t index = first->first;
  while (!whole_rows && !first->shard->is_wrong(index)) ++index;
  const Location location = first->shard->location_of(index);
  const char* unit = first->length == 1 ? "element" : "row";
  const std::size_t count =
      std::erase_if(rows, [&](const Row& row) { return only_zeros || is_zero(row); });
  return Finding{Finding::Kind::missing,
                 fmt::format("zeros in place of {}{}, starting at {}", whole_rows ? "" : "part of ",
                             counted(count, unit), to_string(location)),
                 location};
}

/// Finds errors that all lie near the ends of the sequence's chunks, as after a lost halo exchange.
/// A chunk is a run of consecutive tokens that one rank computes.
std::optional<Finding> find_shard_boundaries(const Shards& shards, const Layout& layout) {
  // Halos are a few tokens wide, so errors deeper in a chunk than this have another cause.
  constexpr std::int64_t kWidestMargin = 32;
  const std::int64_t chunk = layout.chunk_tokens;
  // In a shorter chunk every token is near an end, and a single rank has no boundaries.
  if (chunk < 4 || layout.group_size == 1) return std::nullopt;
  // A token's depth is its distance from the nearer end of its chunk. The two margins are the
  // greatest depths of an error from the start and from the end.
  std::int64_t start_margin = 0;
  std::int64_t end_margin = 0;
  std::int64_t least_depth = chunk;
  bool reaches_a_real_boundary = false;
  for (const Shard& shard : shards) {
    for (std::int64_t i = 0; i < shard.size(); ++i) {
      if (!shard.is_wrong(i)) continue;
      const std::int64_t position = layout.position_of(shard.shape(), i);
      const std::int64_t offset = position % chunk;
      const bool at_start = 2 * offset < chunk;
      // The first and the last token of a chunk have depth 1.
      const std::int64_t depth = at_start ? offset + 1 : chunk - offset;
      std::int64_t& margin = at_start ? start_margin : end_margin;
      margin = std::max(margin, depth);
      least_depth = std::min(least_depth, depth);
      // The start of the whole sequence is not a boundary between ranks.
      const bool starts_the_sequence =
          shard.rank() % layout.group_size == 0 && 2 * position < chunk;
      reaches_a_real_boundary |= !starts_the_sequence;
    }
  }
  // The errors must touch a boundary, and must leave at least half of each chunk correct.
  if (!reaches_a_real_boundary || least_depth > 1 || 2 * (start_margin + end_margin) > chunk ||
      std::max(start_margin, end_margin) > kWidestMargin) {
    return std::nullopt;
  }
  const auto tokens = [](std::int64_t count) {
    return count == 1 ? "token" : counted(count, "token");
  };
  std::string margins = start_margin > 0 ? "the first " + tokens(start_margin) : "";
  if (start_margin > 0 && end_margin > 0) margins += " or ";
  if (end_margin > 0) margins += "the last " + tokens(end_margin);
  return Finding{Finding::Kind::shard_boundaries,
                 fmt::format("every error is in {} of a shard of {} tokens", margins, chunk)};
}

}  // namespace

std::vector<Finding> find_patterns(const Shards& shards, const Layout& layout) {
  // A wrong length shifts all the later values, so any other pattern would be misleading.
  if (const auto length = find_wrong_length(shards)) return {*length};
  std::vector<Finding> findings;
  const auto add = [&](std::optional<Finding> finding) {
    if (finding) findings.push_back(std::move(*finding));
    return finding.has_value();
  };
  std::vector<Row> rows = wrong_rows_of(shards);
  // A row that fails a bitwise comparison only by the sign of a zero fits none of the patterns.
  std::erase_if(rows, [](const Row& row) {
    return row.all_of(
        [&](std::int64_t i) { return row.shard->claimed(i) == row.shard->expected(i); });
  });
  // Non-finite rows and rows of zeros are removed first, because they would spoil the fit of a
  // factor and the search for misplaced values. A factor that fits explains all remaining rows.
  add(extract_non_finite_rows(rows));
  add(extract_zero_rows(rows));
  if (!rows.empty() && !add(find_scaling(rows, layout))) {
    for (Finding& finding : find_misplacement(rows, shards)) add(std::move(finding));
  }
  add(find_shard_boundaries(shards, layout));
  return findings;
}

bool errors_look_like_noise(const Shards& shards) {
  double elements = 0;
  double large_errors = 0;
  double squared_errors = 0;
  double squared_values = 0;
  double dot_product = 0;
  for (const Shard& shard : shards) {
    for (std::int64_t i = 0; shard.is_wrong() && i < shard.size(); ++i) {
      const double error = shard.claimed(i) - shard.expected(i);
      if (shard.expected(i) == 0 && error == 0) continue;
      ++elements;
      if (shard.error(i) > 2) ++large_errors;
      squared_errors += square(error);
      squared_values += square(shard.expected(i));
      dot_product += error * shard.expected(i);
    }
  }
  // Widespread means that over a tenth of the errors exceed 2 standard deviations of the allowed
  // rounding, as under 5% of Gaussian errors do. Small means a relative L2 error under 25%.
  // Correlated means a cosine over 0.7 between the errors and the values, where a wrong scale gives
  // 1.
  const bool is_widespread = large_errors > elements / 10;
  const bool is_small = squared_errors < square(0.25) * squared_values;
  const bool is_correlated = square(dot_product) > square(0.7) * squared_errors * squared_values;
  return is_widespread && is_small && !is_correlated;
}

}  // namespace twinrank::validate
