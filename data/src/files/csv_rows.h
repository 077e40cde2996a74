#pragma once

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

/// Splits CSV text, whose lines end in "\n", into rows. Rows are produced one at a time, because a
/// whole table of strings would take many times the memory of the text.
class CsvRows {
 public:
  /// A wider row is truncated to kMaxCells + 1 cells, so that the caller can still detect it.
  static constexpr std::size_t kMaxCells = 1024;

  CsvRows(std::string_view text, char separator) : text_(text), separator_(separator) {}

  /// The next row that is neither empty nor a comment, or null at the end of the text. The row is
  /// valid until the next call.
  const CsvRow* next();

 private:
  void read_row();
  // These leave `text_` at the separator or the line break that ends the cell.
  std::string plain_cell();
  std::string quoted_cell();
  /// Whether a cell ends before `rest`.
  bool is_cell_end(std::string_view rest) const;

  /// What is still to be read.
  std::string_view text_;
  char separator_;
  int line_ = 1;
  CsvRow row_;
};

}  // namespace twinrank::data
