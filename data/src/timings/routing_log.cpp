// Reads a log of an MoE router's choices, as the number of tokens that each rank sent to each
// expert.

#include "twinrank/data/internal/routing_log.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "files/csv_table.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {
namespace {

// These limits keep a mistyped index from allocating gigabytes, and the sums from overflowing.
constexpr std::int64_t kMaxExpertIndex = 1 << 16;
constexpr std::int64_t kMaxTokenCount = std::int64_t{1} << 40;
/// The limit on ranks x experts.
constexpr std::int64_t kMaxRoutingCounts = std::int64_t{1} << 26;

/// Whether `column` is `stem` with an optional number: "expert", "expert_0" or "expert1".
bool is_numbered(std::string_view column, std::string_view stem) {
  return column.starts_with(stem) &&
         column.find_first_not_of("_0123456789", stem.size()) == std::string_view::npos;
}

bool is_routing_header(const std::vector<std::string>& names) {
  return std::ranges::any_of(names,
                             [](const std::string& name) { return is_numbered(name, "expert"); });
}

/// For a file with one expert column and no `count` column, where each row counts as one token. An
/// unknown column may hold the counts under another name, and ignoring it would be silently wrong.
void refuse_unknown_columns(const CsvTable& table, const std::string& path) {
  for (const std::string& column : table.columns()) {
    if (is_numbered(column, "expert") || column == "rank" || column == "token" ||
        column == "step" || column == "layer")
      continue;
    internal::refuse(
        "{}: the column {} is unknown; if it counts tokens, name it count, and otherwise remove it",
        path, internal::in_quotes(column));
  }
}

/// Accumulates how many tokens each rank routed to each expert.
class RoutingCounter {
 public:
  explicit RoutingCounter(const CsvTable& table) : table_(&table) {
    std::ranges::copy_if(table.columns(), std::back_inserter(expert_columns_),
                         [](const std::string& name) { return is_numbered(name, "expert"); });
  }

  std::int64_t expert_columns() const { return std::ssize(expert_columns_); }
  bool empty() const { return counts_by_rank_.empty(); }

  void add(const CsvRow& row) {
    const std::int64_t rank = integer_or(row, "rank", kMaxWorldSize, /*fallback=*/0);
    const std::int64_t count = integer_or(row, "count", kMaxTokenCount, /*fallback=*/1);
    std::vector<std::int64_t>& counts = counts_by_rank_[rank];
    const std::vector<std::int64_t> chosen = experts_in(row);
    for (const std::int64_t expert : chosen) experts_ = std::max(experts_, expert + 1);
    check_size(row);
    counts.resize(experts_);
    for (const std::int64_t expert : chosen) {
      counts[expert] += count;
      if (counts[expert] > kMaxTokenCount) {
        table_->refuse(row, "count",
                       "keep an expert's total within 2^40, by scaling all counts down");
      }
    }
  }

  /// A row for each rank in the log, in ascending order. Rank numbers need not start at 0, so the
  /// log may come from any one expert-parallel group.
  Array counts() const {
    std::vector<std::int64_t> cells(counts_by_rank_.size() * experts_);
    auto row = cells.begin();
    for (const auto& [rank, counts] : counts_by_rank_) {
      std::ranges::copy(counts, row);
      row += experts_;
    }
    return Array::from_integers({DType::int64, {std::ssize(counts_by_rank_), experts_}}, cells);
  }

  std::vector<std::int64_t> ranks() const {
    std::vector<std::int64_t> numbers;
    numbers.reserve(counts_by_rank_.size());
    for (const auto& [rank, counts] : counts_by_rank_) numbers.push_back(rank);
    return numbers;
  }

 private:
  std::int64_t integer_or(const CsvRow& row, std::string_view column, std::int64_t max,
                          std::int64_t fallback) const {
    return table_->has(column) ? table_->integer(row, column, /*min=*/0, max) : fallback;
  }

  std::vector<std::int64_t> experts_in(const CsvRow& row) const {
    std::vector<std::int64_t> chosen;
    for (const std::string& column : expert_columns_) {
      // Routers write -1 for a token that was dropped.
      const std::int64_t expert = table_->integer(row, column, /*min=*/-1, kMaxExpertIndex);
      if (expert < 0) continue;
      if (std::ranges::count(chosen, expert) > 0) {
        table_->refuse(row, column,
                       "a token cannot choose the same expert twice; if these are counts, use the "
                       "columns rank, expert and count");
      }
      chosen.push_back(expert);
    }
    return chosen;
  }

  void check_size(const CsvRow& row) const {
    const std::int64_t cells = std::ssize(counts_by_rank_) * experts_;
    if (cells <= kMaxRoutingCounts) return;
    internal::refuse(
        "{}: {} ranks of {} experts need {} counts, and the limit is {}; log only one "
        "expert-parallel group",
        table_->place(row), counts_by_rank_.size(), experts_, cells, kMaxRoutingCounts);
  }

  const CsvTable* table_;
  std::vector<std::string> expert_columns_;
  std::map<std::int64_t, std::vector<std::int64_t>> counts_by_rank_;
  /// One more than the highest expert index so far.
  std::int64_t experts_ = 0;
};

[[noreturn]] void refuse_empty_log(const std::string& path) {
  internal::refuse(
      "{}: the file has no rows under a header that names experts; use `rank,expert_0,expert_1` "
      "with a row for each token, or `rank,expert,count`",
      path);
}

}  // namespace

RoutingLogWithRanks read_routing_with_ranks(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  const std::optional<CsvTable> table = CsvTable::find(text, path, is_routing_header);
  if (!table) refuse_empty_log(path);
  RoutingCounter counter(*table);
  if (counter.expert_columns() == 1 && !table->has("count")) refuse_unknown_columns(*table, path);
  table->for_each_row([&](const CsvRow& row) { counter.add(row); });
  if (counter.empty()) refuse_empty_log(path);
  const auto top_k =
      counter.expert_columns() > 1 ? std::optional(counter.expert_columns()) : std::nullopt;
  return {.log = {.counts = counter.counts(), .top_k = top_k}, .ranks = counter.ranks()};
}

RoutingLog read_routing(const std::filesystem::path& path) {
  return read_routing_with_ranks(path).log;
}

}  // namespace twinrank::data
