// Draws an output's error as an SVG heat map, for the HTML report. Rows are ranks, and columns are
// positions: token indices, or flat indices if the output has no token axis. A cell's `error_ratio`
// is its error as a multiple of the typical rounding error.

#include "report/error_map_figure.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

namespace twinrank::validate::report {
namespace {

/// The first index of each row or column of cells, followed by the end of the last.
using Edges = std::span<const std::int64_t>;

// The heat map's place in a view box that is 900 wide. The margins hold the labels.
constexpr double kMapLeft = 70;
constexpr double kMapTop = 8;
constexpr double kMapWidth = 800;

struct Shade {
  const char* colour;
  const char* meaning;
};

/// Blues are errors that rounding explains, and oranges and reds are wrong elements.
constexpr std::array<Shade, 6> kShades = {{{"#eef2f6", "no error"},
                                           {"#c3d7ec", "up to the typical rounding error"},
                                           {"#7ba7d4", "larger, but still within rounding"},
                                           {"#f6b26b", "under 10% of elements wrong"},
                                           {"#dd5a2c", "under 50% wrong"},
                                           {"#8f1410", "50% or more wrong"}}};

const Shade& shade_of(const ErrorMap::Cell& cell) {
  if (2 * cell.wrong_elements >= cell.elements) return kShades[5];
  if (10 * cell.wrong_elements >= cell.elements) return kShades[4];
  if (cell.wrong_elements > 0) return kShades[3];
  if (cell.error_ratio > 1) return kShades[2];
  if (cell.error_ratio > 0) return kShades[1];
  return kShades[0];
}

/// "8-15", or "8" for a cell that covers a single index.
std::string range_text(Edges edges, std::size_t index) {
  const std::int64_t last = edges[index + 1] - 1;
  return last == edges[index] ? fmt::to_string(last) : fmt::format("{}-{}", edges[index], last);
}

/// Picks at most `most` evenly spaced cells. For each, calls `label` with the cell's centre, as a
/// fraction of the axis, and the cell's first index.
template <typename Label>
void for_each_tick(Edges edges, std::size_t most, const Label& label) {
  const std::size_t cells = edges.size() - 1;
  for (std::size_t cell = 0; cell < cells; cell += (cells + most - 1) / most) {
    label((static_cast<double>(cell) + 0.5) / static_cast<double>(cells), edges[cell]);
  }
}

/// The tick labels and the two axis titles. The small offsets keep the text clear of the map.
std::string map_axes(const ErrorMap& map, double height) {
  std::string svg;
  const auto text = [&](double x, double y, const char* anchor, const auto& words) {
    svg += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y,
                       anchor, words);
  };
  for_each_tick(map.rank_edges, /*most=*/8, [&](double fraction, std::int64_t rank) {
    text(kMapLeft - 6, kMapTop + (fraction * height) + 4, "end", rank);
  });
  for_each_tick(map.position_edges, /*most=*/8, [&](double fraction, std::int64_t position) {
    text(kMapLeft + (fraction * kMapWidth), kMapTop + height + 16, "middle", position);
  });
  text(kMapLeft + (kMapWidth / 2), kMapTop + height + 36, "middle",
       map.axis ? fmt::format("token in the rank's tensor (axis {})", *map.axis)
                : "element of the rank's tensor (row-major)");
  return svg + fmt::format(R"svg(<text transform="translate(14 {:.1f}) rotate(-90)" )svg"
                           R"(text-anchor="middle">rank</text>)",
                           kMapTop + (height / 2));
}

/// A rectangle for each cell, with a tooltip. A cell is empty, and is left blank, where a rank's
/// tensor is shorter than the longest.
std::string map_cells(const OutputAssessment& output, double height) {
  const ErrorMap& map = output.map;
  const double cell_height = height / static_cast<double>(map.cells.size());
  const double cell_width = kMapWidth / static_cast<double>(map.cells.front().size());
  constexpr double kCellGap = 0.6;
  std::string svg;
  for (std::size_t row = 0; row < map.cells.size(); ++row) {
    for (std::size_t column = 0; column < map.cells[row].size(); ++column) {
      const ErrorMap::Cell& cell = map.cells[row][column];
      if (cell.elements == 0) continue;
      svg += fmt::format(
          R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}">)"
          "<title>rank {}, at {}: {} of {} wrong{}</title></rect>\n",
          kMapLeft + (static_cast<double>(column) * cell_width),
          kMapTop + (static_cast<double>(row) * cell_height), cell_width - kCellGap,
          cell_height - kCellGap, shade_of(cell).colour, range_text(map.rank_edges, row),
          range_text(map.position_edges, column), cell.wrong_elements, cell.elements,
          output.may_round ? fmt::format("; {:.3g} times rounding", cell.error_ratio) : "");
    }
  }
  return svg;
}

}  // namespace

std::string error_map_figure(const OutputAssessment& output) {
  // Rows are 22 units tall, and shrink so that the 64 rows of a large world still fit on a screen.
  const double height = std::clamp(22 * static_cast<double>(output.map.cells.size()), 40.0, 384.0);
  std::string legend;
  for (const Shade& shade : kShades) {
    legend += fmt::format(
        R"(<span class="key"><span class="swatch" style="background:{}"></span>{}</span> )",
        shade.colour, shade.meaning);
  }
  return fmt::format(R"(<figure><div class="wide"><svg viewBox="0 0 900 {:.0f}" role="img" )"
                     R"(aria-label="error by rank and position">)"
                     "\n{}{}</svg></div>\n<figcaption class=\"note\">{}</figcaption></figure>\n",
                     kMapTop + height + 44, map_cells(output, height), map_axes(output.map, height),
                     legend);
}

}  // namespace twinrank::validate::report
