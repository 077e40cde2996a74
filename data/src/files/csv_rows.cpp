// Splits CSV text as RFC 4180 describes, and also takes spaces around a cell and stray quotes in
// it. A library would have to be in both Debian and conda-forge, which libcsv is not.

#include "files/csv_rows.h"

#include <algorithm>
#include <utility>

namespace twinrank::data {
namespace {

/// A row of several cells is a comment only if a space follows the "#", because a spreadsheet's
/// error value, such as "#DIV/0!", must be reported and not skipped.
bool is_comment(const CsvRow& row) {
  return row.cells.front().starts_with(row.cells.size() == 1 ? "#" : "# ");
}

/// Tabs stay, since a tab may be the separator.
std::string_view without_leading_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

}  // namespace

const CsvRow* CsvRows::next() {
  while (!text_.empty()) {
    read_row();
    while (!row_.cells.empty() && row_.cells.back().empty()) row_.cells.pop_back();
    if (row_.has_unclosed_quote || (!row_.cells.empty() && !is_comment(row_))) return &row_;
  }
  return nullptr;
}

void CsvRows::read_row() {
  row_.line = line_;
  row_.cells.clear();
  for (bool has_more_cells = true; has_more_cells;) {
    text_ = without_leading_spaces(text_);
    std::string cell = text_.starts_with('"') ? quoted_cell() : plain_cell();
    // Past the limit, the last cell is reused. It stays empty, and so is dropped, only if all the
    // further cells are empty.
    if (row_.cells.size() <= kMaxCells) row_.cells.emplace_back();
    if (!cell.empty()) row_.cells.back() = std::move(cell);
    has_more_cells = text_.starts_with(separator_);
    if (!text_.empty()) text_.remove_prefix(1);
  }
  ++line_;
}

std::string CsvRows::plain_cell() {
  std::size_t length = 0;
  while (!is_cell_end(text_.substr(length))) ++length;
  const std::string_view cell = text_.substr(0, length);
  text_.remove_prefix(length);
  return std::string(cell.substr(0, cell.find_last_not_of(' ') + 1));
}

std::string CsvRows::quoted_cell() {
  std::string cell;
  for (text_.remove_prefix(1); !text_.empty();) {
    const char character = text_.front();
    text_.remove_prefix(1);
    if (character == '\n') ++line_;
    if (character == '"' && is_cell_end(without_leading_spaces(text_))) {
      text_ = without_leading_spaces(text_);
      return cell;
    }
    // Two quotes stand for one.
    if (character == '"' && text_.starts_with('"')) text_.remove_prefix(1);
    cell += character;
  }
  row_.has_unclosed_quote = true;
  return cell;
}

bool CsvRows::is_cell_end(std::string_view rest) const {
  return rest.empty() || rest.front() == separator_ || rest.front() == '\n';
}

}  // namespace twinrank::data
