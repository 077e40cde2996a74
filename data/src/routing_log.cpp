#include <algorithm>
#include <map>

#include "csv_table.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/text_file.h"
#include "twinrank/data/timings.h"

namespace twinrank::data {
namespace {

constexpr std::int64_t kMostExperts = 1 << 16;
constexpr std::int64_t kMostCount = std::int64_t{1} << 40;

/// By rank and expert.
using Tally = std::map<std::int64_t, std::map<std::int64_t, std::int64_t>>;

/// "expert", "expert_0", "expert1".
bool is_numbered(std::string_view column, std::string_view stem) {
  return column.starts_with(stem) &&
         column.find_first_not_of("_0123456789", stem.size()) == std::string_view::npos;
}

bool is_routing_header(const std::vector<std::string>& names) {
  return std::ranges::any_of(names,
                             [](const std::string& name) { return is_numbered(name, "expert"); });
}

/// Beside a single expert, a column of counts under another name would be passed over.
void refuse_other_counts(const CsvTable& table, const std::string& path) {
  for (const std::string& column : table.columns()) {
    if (is_numbered(column, "expert") || column == "rank" || column == "token" ||
        column == "step" || column == "layer")
      continue;
    internal::refuse(
        "{}: the column {} is unknown; if it counts tokens, name it count, and otherwise remove it",
        path, internal::in_quotes(column));
  }
}

Tally tally_of(const CsvTable& table) {
  Tally tally;
  for (const CsvTable::Row& row : table.rows()) {
    auto& counts = tally[table.has("rank") ? table.whole(row, "rank", 0, kMaxWorldSize) : 0];
    const std::int64_t count = table.has("count") ? table.whole(row, "count", 0, kMostCount) : 1;
    std::vector<std::int64_t> chosen;
    for (const std::string& column : table.columns()) {
      if (!is_numbered(column, "expert")) continue;
      // Routers write -1 for a choice that was dropped.
      const std::int64_t expert = table.whole(row, column, -1, kMostExperts);
      if (expert < 0) continue;
      if (std::ranges::count(chosen, expert) > 0) {
        table.refuse(
            row, column,
            "a token chooses an expert once, so give counts in the columns rank, expert and count");
      }
      chosen.push_back(expert);
      counts[expert] += count;
    }
  }
  return tally;
}

}  // namespace

RoutingLog read_routing(const std::filesystem::path& path) {
  const std::optional<CsvTable> table = CsvTable::find(read_text(path), path, is_routing_header);
  if (!table || table->rows().empty()) {
    internal::refuse(
        "{}: it has no rows under a header that names experts; use `rank,expert_0,expert_1` for a "
        "token a row, or "
        "`rank,expert,count`",
        path.string());
  }
  const std::int64_t choices = std::ranges::count_if(
      table->columns(), [](const std::string& name) { return is_numbered(name, "expert"); });
  if (choices == 1 && !table->has("count")) refuse_other_counts(*table, path);
  const Tally tally = tally_of(*table);
  std::int64_t experts = 0;
  for (const auto& [rank, counts] : tally)
    experts = std::max(experts, counts.empty() ? 0 : counts.rbegin()->first + 1);
  // The ranks keep their order, so a log of any one group will do.
  std::vector<std::int64_t> cells;
  for (const auto& [rank, counts] : tally) {
    cells.resize(cells.size() + experts);
    for (const auto& [expert, count] : counts) cells[cells.size() - experts + expert] = count;
  }
  return {Array::from_integers({DType::int64, {std::ssize(tally), experts}}, cells),
          choices > 1 ? std::optional(choices) : std::nullopt};
}

}  // namespace twinrank::data
