#include "csv_table.h"

#include <csv.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::data {
namespace {

using Row = CsvTable::Row;

/// Rows with nothing in them, and comments, are left out.
std::vector<Row> split_rows(std::string_view text, char separator) {
  struct Reading {
    std::vector<Row> rows;
    Row row{1};
  } reading;
  const auto end_cell = [](void* bytes, std::size_t size, void* state) {
    const std::string_view cell(static_cast<const char*>(bytes), size);
    static_cast<Reading*>(state)->row.cells.emplace_back(cell);
  };
  const auto end_row = [](int /*terminator*/, void* state) {
    auto& [rows, row] = *static_cast<Reading*>(state);
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    // A spreadsheet's "#DIV/0!" is no comment.
    const bool is_comment =
        !row.cells.empty() && row.cells.front().starts_with(row.cells.size() == 1 ? "#" : "# ");
    if (!row.cells.empty() && !is_comment) rows.push_back(row);
    row.cells.clear();
  };
  csv_parser parser{};
  csv_init(&parser, 0);
  csv_set_delim(&parser, separator);
  csv_set_space_func(&parser, [](unsigned char c) { return c == ' ' ? 1 : 0; });
  // A line at a time, to know their numbers.
  for (; !text.empty(); ++reading.row.line) {
    std::size_t length = std::min(text.find_first_of("\r\n"), text.size() - 1) + 1;
    if (text.substr(length - 1).starts_with("\r\n")) ++length;
    csv_parse(&parser, text.data(), length, end_cell, end_row, &reading);
    text.remove_prefix(length);
  }
  --reading.row.line;
  csv_fini(&parser, end_cell, end_row, &reading);
  csv_free(&parser);
  return std::move(reading.rows);
}

/// "Time (us)" is "time_us".
std::string column_name(const std::string& cell) {
  std::string name;
  for (const unsigned char c : cell) {
    if (std::isalnum(c) != 0) {
      name += static_cast<char>(std::tolower(c));
    } else if (!name.empty() && !name.ends_with('_')) {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name;
}

std::vector<std::string> column_names(const Row& row) {
  std::vector<std::string> names(row.cells.size());
  std::ranges::transform(row.cells, names.begin(), column_name);
  return names;
}

}  // namespace

std::optional<CsvTable> CsvTable::find(std::string_view text, std::string path,
                                       const IsHeader& is_header) {
  std::optional<CsvTable> widest;
  for (const char separator : {',', ';', '\t'}) {
    if (widest && text.find(separator) == std::string_view::npos) continue;
    std::vector<Row> rows = split_rows(text, separator);
    const auto header = std::ranges::find_if(rows, is_header, column_names);
    if (header == rows.end() || (widest && header->cells.size() <= widest->columns_.size()))
      continue;
    CsvTable& table = widest.emplace();
    table.header_line_ = header->line;
    table.columns_ = column_names(*header);
    rows.erase(rows.begin(), header + 1);
    // Files that were joined repeat their header.
    std::erase_if(rows, [&](const Row& row) {
      return column_name(row.cells.front()) == table.columns_.front() &&
             column_names(row) == table.columns_;
    });
    table.rows_ = std::move(rows);
  }
  if (widest) {
    widest->path_ = std::move(path);
    widest->check_shape();
  }
  return widest;
}

void CsvTable::check_shape() const {
  for (const std::string& column : columns_) {
    if (!column.empty() && std::ranges::count(columns_, column) > 1) {
      internal::refuse("{}:{}: two columns are named {}; remove one", path_, header_line_,
                       internal::in_quotes(column));
    }
  }
  for (const Row& row : rows_) {
    if (row.cells.size() > columns_.size()) {
      internal::refuse(
          "{}: it has {} cells, and the header {}; write numbers without commas, and put text that "
          "has one in quotes",
          place(row), row.cells.size(), columns_.size());
    }
  }
}

bool CsvTable::has(std::string_view column) const {
  return std::ranges::count(columns_, column) > 0;
}

std::string CsvTable::place(const Row& row) const { return fmt::format("{}:{}", path_, row.line); }

std::string CsvTable::text_or_empty(const Row& row, std::string_view column) const {
  const auto index = std::ranges::find(columns_, column) - columns_.begin();
  return index < std::ssize(row.cells) ? row.cells[index] : "";
}

std::string CsvTable::text(const Row& row, std::string_view column) const {
  if (!has(column))
    internal::refuse("{}:{}: the header has no column '{}'; add it", path_, header_line_, column);
  return text_or_empty(row, column);
}

void CsvTable::refuse(const Row& row, std::string_view column, std::string_view remedy) const {
  internal::refuse("{}: {} is {}; {}", place(row), column, internal::in_quotes(text(row, column)),
                   remedy);
}

std::optional<double> CsvTable::number(const Row& row, std::string_view column) const {
  return internal::parse_quantity(text(row, column), internal::Unit::none);
}

double CsvTable::positive(const Row& row, std::string_view column) const {
  const double value = number(row, column).value_or(0);
  if (value <= 0)
    refuse(row, column, "use a number above 0, such as 1234.5, with a point and no grouping");
  return value;
}

std::int64_t CsvTable::whole(const Row& row, std::string_view column, std::int64_t least,
                             std::int64_t most) const {
  const std::optional<double> value = number(row, column);
  // "1.024" and "1.000" may be thousands.
  const std::string cell = text(row, column);
  const bool may_be_grouped = cell.size() > 4 && cell.find('.') == cell.size() - 4 &&
                              cell.find_first_of("eE") == std::string::npos;
  if (!value || *value != std::trunc(*value) || *value < static_cast<double>(least) ||
      *value > static_cast<double>(most) || may_be_grouped) {
    refuse(row, column,
           fmt::format("use a whole number from {} to {}, with no grouping", least, most));
  }
  return static_cast<std::int64_t>(*value);
}

}  // namespace twinrank::data
