#pragma once

#include <csv.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace twinrank::data {

struct CsvRow {
  /// The line on which the row starts, counting from 1. A quoted cell may span several lines.
  int line = 0;
  /// Trailing empty cells are dropped.
  std::vector<std::string> cells;
  /// Whether an opening quote is never closed, so that the last cell holds the rest of the file.
  bool has_unclosed_quote = false;
};

/// Splits CSV text into rows with libcsv. Rows are produced one at a time, because a whole table of
/// strings would take many times the memory of the text.
class CsvRows {
 public:
  /// A wider row is truncated to kMaxCells + 1 cells, so that the caller can still detect it.
  static constexpr std::size_t kMaxCells = 1024;

  CsvRows(std::string_view text, char separator);
  ~CsvRows();
  CsvRows(const CsvRows&) = delete;
  CsvRows& operator=(const CsvRows&) = delete;

  /// The next row that is neither empty nor a comment, or null at the end of the text. The row is
  /// valid until the next call.
  const CsvRow* next();

 private:
  // libcsv's callbacks. `rows` is this object.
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
