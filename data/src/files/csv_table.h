#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "files/csv_rows.h"
#include "twinrank/core/array.h"

namespace twinrank::data {

/// A CSV file with a header, as people and spreadsheets save one. Commas, semicolons or tabs may
/// separate the cells, and a title may precede the header. Every failed check throws InputError,
/// with the line and the column's name.
class CsvTable {
 public:
  using IsHeader = std::function<bool(const std::vector<std::string>& names)>;

  /// Takes the first row that `is_header` accepts as the header, or returns nullopt if there is no
  /// such row. Column names are normalised first: "Time (us)" becomes "time_us". `text` must
  /// outlive the table.
  static std::optional<CsvTable> find(std::string_view text, const std::string& path,
                                      const IsHeader& is_header);

  const std::vector<std::string>& columns() const { return columns_; }
  bool has(std::string_view column) const { return indices_.contains(column); }
  /// Visits each data row below the header.
  void for_each_row(const std::function<void(const CsvRow&)>& visit) const;
  /// The row's location for messages, such as "gemm.csv:12".
  std::string place(const CsvRow& row) const;

  /// The cell in an optional column, which is empty if the table has no such column.
  std::string text_or_empty(const CsvRow& row, std::string_view column) const;
  /// The cell in a required column.
  std::string text(const CsvRow& row, std::string_view column) const;
  /// The column's decimal mark: ',' if any cell has a comma that cannot be a thousands separator,
  /// as in "12,5", and otherwise '.'.
  char decimal_mark(std::string_view column) const;
  double positive_number(const CsvRow& row, std::string_view column, char mark) const;
  /// `min` and `max` are inclusive. Spreadsheets' spellings such as "8.0" and "1.024E+03" are read.
  std::int64_t integer(const CsvRow& row, std::string_view column, std::int64_t min,
                       std::int64_t max) const;
  /// Throws InputError: "PLACE: COLUMN is 'CELL'; REMEDY".
  [[noreturn]] void refuse(const CsvRow& row, std::string_view column,
                           std::string_view remedy) const;

 private:
  void index_columns();
  void check_row(const CsvRow& row) const;
  bool repeats_header(const CsvRow& row) const;

  std::string_view text_;
  std::string path_;
  char separator_ = ',';
  int header_line_ = 0;
  std::vector<std::string> columns_;
  Named<std::size_t> indices_;
};

}  // namespace twinrank::data
