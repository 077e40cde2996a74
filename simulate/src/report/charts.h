#pragma once

// Figures as HTML and SVG that stay legible on a narrow page. All their strings are text.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/simulate/planning.h"

namespace twinrank::simulate::report {

struct ChartAxis {
  /// With the unit.
  std::string title;
  bool is_logarithmic = true;
  /// Has its ticks at powers of two.
  bool counts_gpus = false;
};

struct ChartPoint {
  double x = 0;
  double y = 0;
  std::string tooltip;
  bool is_hollow = false;
  bool is_ringed = false;
};

struct ChartSeries {
  std::string name;
  std::vector<ChartPoint> points;
  bool is_joined = true;
};

struct Chart {
  /// A level line, such as a budget.
  struct Limit {
    std::string name;
    double y = 0;
  };

  std::string title;
  ChartAxis x, y;
  std::vector<ChartSeries> series;
  std::optional<Limit> limit;
};

std::string chart_figure(const Chart& chart);

/// A bar for each part that is not zero, with its amount and its share of `whole`.
std::string bars_figure(const std::string& title, std::span<const Part> parts, double whole,
                        const std::function<std::string(double)>& amount_text);

std::string timeline_figure(const Timeline& timeline);

/// The unit of time in which `seconds` is at least 1.
struct TimeUnit {
  explicit TimeUnit(double seconds);

  const char* name = "s";
  double per_second = 1;
};

/// For the page's head.
std::string_view chart_style();

}  // namespace twinrank::simulate::report
