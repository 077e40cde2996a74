#pragma once

// Charts as inline HTML and SVG, which need no script and stay legible on a narrow page. Every
// string that is passed in is plain text, and is escaped here.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/simulate/planning.h"

namespace twinrank::simulate::report {

struct ChartAxis {
  /// Includes the unit.
  std::string title;
  bool is_logarithmic = true;
  /// An axis of GPU counts has its ticks at powers of two.
  bool counts_gpus = false;
};

struct ChartPoint {
  double x = 0;
  double y = 0;
  std::string tooltip;
  /// Drawn as an outline.
  bool is_hollow = false;
  /// Drawn with a ring around it.
  bool is_ringed = false;
};

struct ChartSeries {
  std::string name;
  std::vector<ChartPoint> points;
  /// Whether a line joins the points.
  bool is_joined = true;
  /// An index in the palette. A series without one is a grey line, with no dots of its own.
  std::optional<std::size_t> colour;
  bool has_dots = true;
};

struct Chart {
  /// A dashed horizontal line, such as a time budget.
  struct Limit {
    std::string name;
    double y = 0;
  };

  std::string title;
  ChartAxis x, y;
  std::vector<ChartSeries> series;
  std::optional<Limit> limit;
};

/// A scatter or line chart with its legend. A chart without points gives an empty string.
std::string chart_figure(const Chart& chart);

/// A small square in this colour of the palette.
std::string swatch_html(std::size_t colour);

/// A horizontal bar for each part that is not zero, with its amount and its percentage of `whole`.
std::string bars_figure(const std::string& title, std::span<const Part> parts, double whole,
                        const std::function<std::string(double)>& amount_text);

/// A Gantt chart, with one colour for each activity.
std::string timeline_figure(const Timeline& timeline);

/// The largest of s, ms and us in which `seconds` is at least 1, or else us.
struct TimeUnit {
  explicit TimeUnit(double seconds);

  const char* name = "s";
  double per_second = 1;
};

/// The CSS that these figures need.
std::string_view chart_style();

}  // namespace twinrank::simulate::report
