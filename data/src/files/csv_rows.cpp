// Adapts libcsv, which calls back for each cell and each row end, to a reader that returns rows.

#include "files/csv_rows.h"

#include <algorithm>

namespace twinrank::data {
namespace {

/// A row of several cells is a comment only if a space follows the "#", because a spreadsheet's
/// error value, such as "#DIV/0!", must be reported and not skipped.
bool is_comment(const CsvRow& row) {
  return row.cells.front().starts_with(row.cells.size() == 1 ? "#" : "# ");
}

}  // namespace

CsvRows::CsvRows(std::string_view text, char separator) : text_(text) {
  // CSV_REPALL_NL reports empty lines as rows too, which keeps the rows' line numbers right.
  csv_init(&parser_, CSV_REPALL_NL);
  csv_set_delim(&parser_, separator);
  // By default libcsv also trims tabs, which may be the separator.
  csv_set_space_func(&parser_, [](unsigned char c) { return c == ' ' ? 1 : 0; });
  // libcsv grows its cell buffer by a fixed step. An unclosed quote puts the whole text in one
  // cell, which would take quadratic time with a small step.
  csv_set_blk_size(&parser_, std::max<std::size_t>(256, text.size() / 16));
}

CsvRows::~CsvRows() { csv_free(&parser_); }

const CsvRow* CsvRows::next() {
  while (!text_.empty()) {
    read_row();
    while (!row_.cells.empty() && row_.cells.back().empty()) row_.cells.pop_back();
    if (row_.has_unclosed_quote || (!row_.cells.empty() && !is_comment(row_))) return &row_;
  }
  return nullptr;
}

void CsvRows::end_cell(void* bytes, std::size_t size, void* rows) {
  std::vector<std::string>& cells = static_cast<CsvRows*>(rows)->row_.cells;
  // Past the limit, the last cell is reused. It stays empty, and so is dropped, only if all the
  // further cells are empty.
  if (cells.size() <= kMaxCells) cells.emplace_back();
  if (size > 0) cells.back().assign(static_cast<const char*>(bytes), size);
}

void CsvRows::end_row(int /*terminator*/, void* rows) {
  static_cast<CsvRows*>(rows)->row_has_ended_ = true;
}

// libcsv is fed one line at a time, so that each row gets its line number.
void CsvRows::read_row() {
  row_.line = line_;
  row_.cells.clear();
  for (row_has_ended_ = false; !row_has_ended_ && !text_.empty(); ++line_) {
    const std::size_t length = std::min(text_.find('\n'), text_.size() - 1) + 1;
    csv_parse(&parser_, text_.data(), length, end_cell, end_row, this);
    text_.remove_prefix(length);
  }
  if (row_has_ended_) return;
  // The text ended in the middle of a row. Only in strict mode does libcsv report an open quote.
  csv_set_opts(&parser_, CSV_STRICT | CSV_STRICT_FINI);
  row_.has_unclosed_quote = csv_fini(&parser_, end_cell, end_row, this) != 0;
}

}  // namespace twinrank::data
