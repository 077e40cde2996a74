#include "files/csv_table.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::data {
namespace {

/// "Time (us)" is "time_us", and so it is with either of Unicode's letters for micro.
std::string column_name(std::string_view cell) {
  std::string name;
  for (; !cell.empty(); cell.remove_prefix(1)) {
    const auto letter = static_cast<unsigned char>(cell.front());
    if (std::isalnum(letter) != 0) {
      name += static_cast<char>(std::tolower(letter));
    } else if (cell.starts_with("\u00b5") || cell.starts_with("\u03bc")) {
      name += 'u';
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

/// Nothing if it has the other mark, which may then be grouping.
std::optional<double> decimal_number(std::string cell, char mark) {
  if (cell.find(mark == ',' ? '.' : ',') != std::string::npos) return std::nullopt;
  std::ranges::replace(cell, mark, '.');
  return internal::parse_quantity(cell, internal::Unit::none);
}

/// "1,024" and "1.000" may be thousands. "0,125" and "1024,125" cannot be.
bool may_be_grouped(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of(" +-"), cell.size()));
  cell = cell.substr(0, cell.find_last_not_of(' ') + 1);
  const std::size_t mark = cell.find_first_of(".,");
  return mark >= 1 && mark <= 3 && cell.size() == mark + 4 && !cell.starts_with('0') &&
         cell.find_first_of("eE") == std::string_view::npos;
}

bool has_decimal_comma(const std::string& cell) {
  return cell.find(',') != std::string::npos && !may_be_grouped(cell) &&
         decimal_number(cell, ',').has_value();
}

}  // namespace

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
  if (columns_.size() > CsvRows::kMostCells) {
    internal::refuse("{}:{}: the header has more than {} columns; remove some", path_, header_line_,
                     CsvRows::kMostCells);
  }
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    if (!columns_[index].empty() && !indices_.emplace(columns_[index], index).second) {
      internal::refuse("{}:{}: two columns are named {}; remove one", path_, header_line_,
                       internal::in_quotes(columns_[index]));
    }
  }
}

void CsvTable::check_shape(const CsvRow& row) const {
  if (row.is_unclosed)
    internal::refuse("{}: a quote opens a cell and none closes it; add one", place(row));
  if (row.cells.size() > columns_.size()) {
    internal::refuse(
        "{}: it has {} cells, and the header {}; write numbers without commas, and put text that "
        "has one in quotes",
        place(row), row.cells.size(), columns_.size());
  }
}

/// As files that were joined do.
bool CsvTable::repeats_header(const CsvRow& row) const {
  return column_name(row.cells.front()) == columns_.front() && column_names(row) == columns_;
}

void CsvTable::for_each_row(const std::function<void(const CsvRow&)>& take) const {
  CsvRows rows(text_, separator_);
  while (const CsvRow* row = rows.next()) {
    if (row->line < header_line_) continue;
    check_shape(*row);
    if (!repeats_header(*row)) take(*row);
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

double CsvTable::positive(const CsvRow& row, std::string_view column, char mark) const {
  const double value = decimal_number(text(row, column), mark).value_or(0);
  if (value <= 0) {
    refuse(row, column,
           mark == ','
               ? "use a number above 0, such as 1234,5, with a comma as in other rows and no "
                 "grouping"
               : "use a number above 0, such as 1234.5, with a point and no grouping");
  }
  return value;
}

std::int64_t CsvTable::whole(const CsvRow& row, std::string_view column, std::int64_t least,
                             std::int64_t most) const {
  const std::string cell = text(row, column);
  const std::optional<double> value = decimal_number(cell, has_decimal_comma(cell) ? ',' : '.');
  if (!value || *value != std::trunc(*value) || *value < static_cast<double>(least) ||
      *value > static_cast<double>(most) || may_be_grouped(cell)) {
    refuse(row, column,
           fmt::format("use a whole number from {} to {}, with no grouping", least, most));
  }
  return static_cast<std::int64_t>(*value);
}

}  // namespace twinrank::data
