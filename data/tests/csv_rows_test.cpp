// How CSV text is split into rows and cells.

#include "files/csv_rows.h"

#include <gmock/gmock.h>

#include <random>

namespace twinrank::data {
namespace {

using CsvCells = std::vector<std::string>;

std::vector<CsvRow> csv_rows_of(std::string_view text, char separator = ',') {
  std::vector<CsvRow> rows;
  CsvRows reader(text, separator);
  while (const CsvRow* row = reader.next()) rows.push_back(*row);
  return rows;
}

TEST(CsvRows, TrimSpacesOnlyOutsideQuotes) {
  EXPECT_EQ(csv_rows_of(R"( a b , " c " ,, d,,)").at(0).cells, (CsvCells{"a b", " c ", "", "d"}));
  EXPECT_EQ(csv_rows_of("\ta\t\tb,c", '\t').at(0).cells, (CsvCells{"", "a", "", "b,c"}));
}

TEST(CsvRows, KeepStrayQuotes) {
  EXPECT_EQ(csv_rows_of(R"(19" rack,"a "b" c")").at(0).cells,
            (CsvCells{R"(19" rack)", R"(a "b" c)"}));
}

TEST(CsvRows, KnowTheLineOnWhichTheyStart) {
  const std::vector<CsvRow> rows = csv_rows_of("# note\n\n\"a\nb\",c\nd\n\"e,\nf");
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[0].line, 3);
  EXPECT_EQ(rows[1].line, 5);
  EXPECT_FALSE(rows[1].has_unclosed_quote);
  EXPECT_EQ(rows[2].line, 6);
  EXPECT_TRUE(rows[2].has_unclosed_quote);
}

TEST(CsvRows, GiveBackAnyQuotedText) {
  constexpr std::string_view kCharacters = "a \",\n";
  for (unsigned seed = 1; seed <= 1000; ++seed) {
    std::mt19937 random(seed);
    CsvCells cells(3);
    std::string text;
    for (std::string& cell : cells) {
      text += '"';
      for (auto length = 1 + (random() % 5); length > 0; --length) {
        cell += kCharacters[random() % kCharacters.size()];
        text.append(cell.back() == '"' ? 2 : 1, cell.back());
      }
      text += "\",";
    }
    EXPECT_EQ(csv_rows_of(text).at(0).cells, cells) << text;
  }
}

}  // namespace
}  // namespace twinrank::data
