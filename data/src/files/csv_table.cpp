// Finds a CSV file's separator and header, and parses its numbers. Spreadsheets write either a
// point or a comma as the decimal mark, so a cell such as "1,024" is refused where it could mean
// either.

#include "files/csv_table.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::data {
namespace {

/// Normalises a header cell to lower case with underscores: "Time (us)" becomes "time_us". The
/// micro sign and the Greek letter mu both become "u".
std::string column_name(std::string_view cell) {
  std::string name;
  for (; !cell.empty(); cell.remove_prefix(1)) {
    const auto character = static_cast<unsigned char>(cell.front());
    if (std::isalnum(character) != 0) {
      name += static_cast<char>(std::tolower(character));
    } else if (cell.starts_with("\u00b5") || cell.starts_with("\u03bc")) {
      name += 'u';
      // Both letters take two bytes in UTF-8, and the loop removes only one.
      cell.remove_prefix(1);
    } else if (!name.empty() && !name.ends_with('_')) {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name;
}

std::vector<std::string> column_names(const CsvRow& row) {
  std::vector<std::string> names(row.cells.size());
  std::ranges::transform(row.cells, names.begin(), column_name);
  return names;
}

std::optional<CsvRow> find_header(std::string_view text, char separator,
                                  const CsvTable::IsHeader& is_header) {
  CsvRows rows(text, separator);
  while (const CsvRow* row = rows.next()) {
    if (is_header(column_names(*row))) return *row;
  }
  return std::nullopt;
}

/// Parses a number whose decimal mark is `mark`. A cell with the other mark gives nullopt, because
/// that mark may be a thousands separator.
std::optional<double> decimal_number(std::string cell, char mark) {
  if (cell.find(mark == ',' ? '.' : ',') != std::string::npos) return std::nullopt;
  std::ranges::replace(cell, mark, '.');
  return internal::parse_quantity(cell, internal::Unit::none);
}

/// Whether the mark in a number could be a thousands separator. It could in "1,024" and "1.000",
/// but not in "0,125" or "1024,125".
bool may_have_thousands_separator(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of(" +-"), cell.size()));
  cell = cell.substr(0, cell.find_last_not_of(' ') + 1);
  const std::size_t mark = cell.find_first_of(".,");
  // One to three digits come before the mark, exactly three follow it, and there is no exponent.
  return mark >= 1 && mark <= 3 && cell.size() == mark + 4 && !cell.starts_with('0') &&
         cell.find_first_of("eE") == std::string_view::npos;
}

bool has_decimal_comma(const std::string& cell) {
  return cell.find(',') != std::string::npos && !may_have_thousands_separator(cell) &&
         decimal_number(cell, ',').has_value();
}

}  // namespace

// Tries each separator, and keeps the one that splits the header into the most columns.
std::optional<CsvTable> CsvTable::find(std::string_view text, const std::string& path,
                                       const IsHeader& is_header) {
  std::optional<CsvTable> widest;
  for (const char separator : {',', ';', '\t'}) {
    if (widest && text.find(separator) == std::string_view::npos) continue;
    const std::optional<CsvRow> header = find_header(text, separator, is_header);
    if (!header || (widest && header->cells.size() <= widest->columns_.size())) continue;
    CsvTable& table = widest.emplace();
    table.text_ = text;
    table.path_ = path;
    table.separator_ = separator;
    table.header_line_ = header->line;
    table.columns_ = column_names(*header);
  }
  if (widest) widest->index_columns();
  return widest;
}

void CsvTable::index_columns() {
  if (columns_.size() > CsvRows::kMaxCells) {
    internal::refuse("{}:{}: the header has more than {} columns; remove the unused columns", path_,
                     header_line_, CsvRows::kMaxCells);
  }
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    if (!columns_[index].empty() && !indices_.emplace(columns_[index], index).second) {
      internal::refuse("{}:{}: two columns are named {}; remove one of them", path_, header_line_,
                       internal::in_quotes(columns_[index]));
    }
  }
}

void CsvTable::check_row(const CsvRow& row) const {
  if (row.has_unclosed_quote)
    internal::refuse("{}: a quoted cell is never closed; add the closing quote", place(row));
  if (row.cells.size() > columns_.size()) {
    internal::refuse(
        "{}: the row has {} cells, but the header has {}; write numbers without commas, and put "
        "quotes around text that contains a comma",
        place(row), row.cells.size(), columns_.size());
  }
}

/// Concatenated CSV files repeat their header.
bool CsvTable::repeats_header(const CsvRow& row) const {
  return column_name(row.cells.front()) == columns_.front() && column_names(row) == columns_;
}

void CsvTable::for_each_row(const std::function<void(const CsvRow&)>& visit) const {
  CsvRows rows(text_, separator_);
  while (const CsvRow* row = rows.next()) {
    if (row->line < header_line_) continue;
    check_row(*row);
    if (!repeats_header(*row)) visit(*row);
  }
}

std::string CsvTable::place(const CsvRow& row) const {
  return fmt::format("{}:{}", path_, row.line);
}

std::string CsvTable::text_or_empty(const CsvRow& row, std::string_view column) const {
  const auto found = indices_.find(column);
  return found != indices_.end() && found->second < row.cells.size() ? row.cells[found->second]
                                                                     : "";
}

std::string CsvTable::text(const CsvRow& row, std::string_view column) const {
  if (!has(column))
    internal::refuse("{}:{}: the header has no column '{}'; add it", path_, header_line_, column);
  return text_or_empty(row, column);
}

void CsvTable::refuse(const CsvRow& row, std::string_view column, std::string_view remedy) const {
  internal::refuse("{}: {} is {}; {}", place(row), column, internal::in_quotes(text(row, column)),
                   remedy);
}

char CsvTable::decimal_mark(std::string_view column) const {
  char mark = '.';
  for_each_row([&](const CsvRow& row) {
    if (has_decimal_comma(text(row, column))) mark = ',';
  });
  return mark;
}

double CsvTable::positive_number(const CsvRow& row, std::string_view column, char mark) const {
  const double value = decimal_number(text(row, column), mark).value_or(0);
  if (value <= 0) {
    refuse(row, column,
           mark == ','
               ? "use a number above 0, such as 1234,5, with a comma as in other rows and no "
                 "thousands separator"
               : "use a number above 0, such as 1234.5, with a point and no thousands separator");
  }
  return value;
}

std::int64_t CsvTable::integer(const CsvRow& row, std::string_view column, std::int64_t min,
                               std::int64_t max) const {
  const std::string cell = text(row, column);
  const std::optional<double> value = decimal_number(cell, has_decimal_comma(cell) ? ',' : '.');
  if (!value || *value != std::trunc(*value) || *value < static_cast<double>(min) ||
      *value > static_cast<double>(max) || may_have_thousands_separator(cell)) {
    refuse(row, column,
           fmt::format("use a whole number from {} to {}, with no thousands separator", min, max));
  }
  return static_cast<std::int64_t>(*value);
}

}  // namespace twinrank::data
