#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace twinrank::data {

/// The rows under a header. Commas, semicolons or tabs may separate the cells. Every check throws
/// InputError, with the line and the column.
class CsvTable {
 public:
  struct Row {
    int line = 0;
    std::vector<std::string> cells;
  };

  using IsHeader = std::function<bool(const std::vector<std::string>& names)>;

  /// The header is the first row that `is_header` takes, given its names in lower case with
  /// underscores. Nothing if there is none.
  static std::optional<CsvTable> find(std::string_view text, std::string path,
                                      const IsHeader& is_header);

  const std::vector<std::string>& columns() const { return columns_; }
  const std::vector<Row>& rows() const { return rows_; }
  bool has(std::string_view column) const;
  /// "gemm.csv:12"
  std::string place(const Row& row) const;

  /// Empty if there is no such column.
  std::string text_or_empty(const Row& row, std::string_view column) const;
  std::string text(const Row& row, std::string_view column) const;
  double positive(const Row& row, std::string_view column) const;
  std::int64_t whole(const Row& row, std::string_view column, std::int64_t least,
                     std::int64_t most) const;
  [[noreturn]] void refuse(const Row& row, std::string_view column, std::string_view remedy) const;

 private:
  void check_shape() const;
  std::optional<double> number(const Row& row, std::string_view column) const;

  std::string path_;
  int header_line_ = 0;
  std::vector<std::string> columns_;
  std::vector<Row> rows_;
};

}  // namespace twinrank::data
