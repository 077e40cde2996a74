#include <algorithm>
#include <iterator>
#include <map>

#include "files/csv_table.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/text_file.h"
#include "twinrank/data/timings.h"

namespace twinrank::data {
namespace {

constexpr std::int64_t kMostExperts = 1 << 16;
constexpr std::int64_t kMostCount = std::int64_t{1} << 40;
/// Ranks times experts.
constexpr std::int64_t kMostTallies = std::int64_t{1} << 26;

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

/// How often each rank has chosen each expert.
class Tally {
 public:
  explicit Tally(const CsvTable& table) : table_(&table) {
    std::ranges::copy_if(table.columns(), std::back_inserter(expert_columns_),
                         [](const std::string& name) { return is_numbered(name, "expert"); });
  }

  std::int64_t choices() const { return std::ssize(expert_columns_); }
  bool empty() const { return by_rank_.empty(); }

  void add(const CsvRow& row) {
    const std::int64_t rank = whole_or(row, "rank", kMaxWorldSize, 0);
    const std::int64_t count = whole_or(row, "count", kMostCount, 1);
    std::vector<std::int64_t>& counts = by_rank_[rank];
    const std::vector<std::int64_t> chosen = chosen_in(row);
    for (const std::int64_t expert : chosen) experts_ = std::max(experts_, expert + 1);
    check_size(row);
    counts.resize(experts_);
    for (const std::int64_t expert : chosen) {
      counts[expert] += count;
      if (counts[expert] > kMostCount)
        table_->refuse(row, "count", "keep an expert's total within 2^40, by scaling all down");
    }
  }

  /// The ranks keep their order, so a log of any one group will do.
  Array counts() const {
    std::vector<std::int64_t> cells(by_rank_.size() * experts_);
    auto row = cells.begin();
    for (const auto& [rank, each] : by_rank_) {
      std::ranges::copy(each, row);
      row += experts_;
    }
    return Array::from_integers({DType::int64, {std::ssize(by_rank_), experts_}}, cells);
  }

 private:
  std::int64_t whole_or(const CsvRow& row, std::string_view column, std::int64_t most,
                        std::int64_t fallback) const {
    return table_->has(column) ? table_->whole(row, column, 0, most) : fallback;
  }

  std::vector<std::int64_t> chosen_in(const CsvRow& row) const {
    std::vector<std::int64_t> chosen;
    for (const std::string& column : expert_columns_) {
      // Routers write -1 for a choice that was dropped.
      const std::int64_t expert = table_->whole(row, column, -1, kMostExperts);
      if (expert < 0) continue;
      if (std::ranges::count(chosen, expert) > 0) {
        table_->refuse(
            row, column,
            "a token chooses an expert once, so give counts in the columns rank, expert and count");
      }
      chosen.push_back(expert);
    }
    return chosen;
  }

  void check_size(const CsvRow& row) const {
    const std::int64_t tallies = std::ssize(by_rank_) * experts_;
    if (tallies <= kMostTallies) return;
    internal::refuse(
        "{}: {} ranks of {} experts need {} counts, and the limit is {}; log one group",
        table_->place(row), by_rank_.size(), experts_, tallies, kMostTallies);
  }

  const CsvTable* table_;
  std::vector<std::string> expert_columns_;
  std::map<std::int64_t, std::vector<std::int64_t>> by_rank_;
  std::int64_t experts_ = 0;
};

[[noreturn]] void refuse_empty_log(const std::string& path) {
  internal::refuse(
      "{}: it has no rows under a header that names experts; use `rank,expert_0,expert_1` for a "
      "token a row, or `rank,expert,count`",
      path);
}

}  // namespace

RoutingLog read_routing(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  const std::optional<CsvTable> table = CsvTable::find(text, path, is_routing_header);
  if (!table) refuse_empty_log(path);
  Tally tally(*table);
  if (tally.choices() == 1 && !table->has("count")) refuse_other_counts(*table, path);
  table->for_each_row([&](const CsvRow& row) { tally.add(row); });
  if (tally.empty()) refuse_empty_log(path);
  return {tally.counts(), tally.choices() > 1 ? std::optional(tally.choices()) : std::nullopt};
}

}  // namespace twinrank::data
