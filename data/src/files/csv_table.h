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

/// The rows under a header. Commas, semicolons or tabs may separate the cells. Every check throws
/// InputError, with the line and the column.
class CsvTable {
 public:
  using IsHeader = std::function<bool(const std::vector<std::string>& names)>;

  /// The header is the first row that `is_header` takes, given its names in lower case with
  /// underscores. Nothing if there is none. The text must outlive the table.
  static std::optional<CsvTable> find(std::string_view text, const std::string& path,
                                      const IsHeader& is_header);

  const std::vector<std::string>& columns() const { return columns_; }
  bool has(std::string_view column) const { return indices_.contains(column); }
  void for_each_row(const std::function<void(const CsvRow&)>& take) const;
  /// "gemm.csv:12"
  std::string place(const CsvRow& row) const;

  /// Empty if there is no such column.
  std::string text_or_empty(const CsvRow& row, std::string_view column) const;
  std::string text(const CsvRow& row, std::string_view column) const;
  /// A comma if one of the column's cells can mean nothing else by it, as "12,5", or else a point.
  char decimal_mark(std::string_view column) const;
  double positive(const CsvRow& row, std::string_view column, char mark) const;
  std::int64_t whole(const CsvRow& row, std::string_view column, std::int64_t least,
                     std::int64_t most) const;
  [[noreturn]] void refuse(const CsvRow& row, std::string_view column,
                           std::string_view remedy) const;

 private:
  void index_columns();
  void check_shape(const CsvRow& row) const;
  bool repeats_header(const CsvRow& row) const;

  std::string_view text_;
  std::string path_;
  char separator_ = ',';
  int header_line_ = 0;
  std::vector<std::string> columns_;
  Named<std::size_t> indices_;
};

}  // namespace twinrank::data
