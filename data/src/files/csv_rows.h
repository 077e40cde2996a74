#pragma once

#include <csv.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace twinrank::data {

struct CsvRow {
  /// Where it starts.
  int line = 0;
  /// Without the empty ones at the end.
  std::vector<std::string> cells;
  /// Whether a quote that is never closed has made one cell of all the rest of the text.
  bool is_unclosed = false;
};

/// Splits text a row at a time, since a table of cells takes many times the memory of its text.
class CsvRows {
 public:
  /// A row that is any wider is cut to one cell more than this.
  static constexpr std::size_t kMostCells = 1024;

  CsvRows(std::string_view text, char separator);
  ~CsvRows();
  CsvRows(const CsvRows&) = delete;
  CsvRows& operator=(const CsvRows&) = delete;

  /// It passes over comments and rows with nothing in them. Null at the end.
  const CsvRow* next();

 private:
  static void end_cell(void* bytes, std::size_t size, void* rows);
  static void end_row(int terminator, void* rows);
  void read_row();

  std::string_view text_;
  csv_parser parser_{};
  int line_ = 1;
  CsvRow row_;
  bool row_has_ended_ = false;
};

}  // namespace twinrank::data
