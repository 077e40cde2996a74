// Draws the scatter and line charts, bar charts and timelines of the HTML reports, as SVG and CSS.

#include "report/charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "twinrank/core/internal/markup.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::simulate::report {
namespace {

using internal::escaped;
using internal::with_commas;

// The plot area within a chart's 396 x 254 view box. The margins hold the ticks and the titles.
constexpr double kPlotLeft = 62;
constexpr double kPlotRight = 372;
constexpr double kPlotTop = 10;
constexpr double kPlotBottom = 210;

constexpr const char* kGrey = "#8c959f";

/// The Okabe-Ito palette, whose colours colour-blind readers can tell apart.
const char* colour_of(std::size_t index) {
  constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                   "#56b4e9", "#d55e00", "#000000"};
  return kColours.at(index % kColours.size());
}

/// Activities have a palette of their own, so that none looks like a cluster.
const char* activity_colour_of(std::size_t index) {
  constexpr std::array kColours = {"#332288", "#aa4499", "#8c959f", "#999933", "#661100"};
  return kColours.at(index % kColours.size());
}

std::string legend_entry_html(const char* colour, std::string_view name) {
  return fmt::format(
      R"(<span class="entry"><span class="swatch" style="background:{}"></span>{}</span> )", colour,
      escaped(name));
}

std::string tick_text(double value) {
  if (value >= 1e6 && value < 1e9) return fmt::format("{:.3g}M", value / 1e6);
  return value >= 1000 && value < 1e6 ? with_commas(std::llround(value))
                                      : fmt::format("{:.3g}", value);
}

/// Up to six ticks from 0 to `most`, whose spacing is 1, 2 or 5 times a power of ten.
std::vector<double> linear_ticks(double most) {
  const double decade = std::pow(10, std::floor(std::log10(most / 5)));
  double step = decade;
  for (const double factor : {2, 5, 10}) {
    if (most / step > 5) step = factor * decade;
  }
  std::vector<double> ticks;
  for (int i = 0; i * step <= most; ++i) ticks.push_back(i * step);
  return ticks;
}

/// Maps data values to coordinates along one axis. A linear axis starts at 0.
class Scale {
 public:
  Scale(const ChartAxis& axis, const std::vector<double>& values, double from, double to)
      : axis_(axis), from_(from), to_(to) {
    const auto [least, most] = std::ranges::minmax(values);
    // A margin keeps points off the edges, and gives the axis a width if all values are equal.
    const double margin = std::max(0.05 * std::log(most / least), 0.1);
    least_ = axis.is_logarithmic ? least / std::exp(margin) : 0;
    most_ = axis.is_logarithmic ? most * std::exp(margin) : std::max(1.08 * most, 1e-9);
  }

  double operator()(double value) const {
    return std::lerp(
        from_, to_,
        axis_.is_logarithmic ? std::log(value / least_) / std::log(most_ / least_) : value / most_);
  }

  std::vector<double> ticks() const {
    // More labels than this would overlap on a narrow page.
    constexpr std::size_t kMostTicks = 6;
    std::vector<double> all = axis_.is_logarithmic ? logarithmic_ticks() : std::vector<double>{};
    // A narrow logarithmic axis may contain no round power, and then gets linear ticks.
    if (all.size() < 2) all = evenly_spaced_ticks();
    std::vector<double> kept;
    // Keeps every n-th tick, for the smallest n that leaves at most kMostTicks.
    for (std::size_t i = 0; i < all.size(); i += (all.size() + kMostTicks - 1) / kMostTicks)
      kept.push_back(all[i]);
    return kept;
  }

 private:
  /// The powers of the base. An axis that spans under two decades also gets 2 and 5 times each
  /// power.
  std::vector<double> logarithmic_ticks() const {
    const double base = axis_.counts_gpus ? 2 : 10;
    const bool has_only_powers = axis_.counts_gpus || most_ > 100 * least_;
    std::vector<double> ticks;
    for (auto power = static_cast<int>(std::floor(std::log(least_) / std::log(base)));
         std::pow(base, power) <= most_; ++power) {
      for (const double factor : has_only_powers ? std::vector{1.0} : std::vector{1.0, 2.0, 5.0})
        ticks.push_back(factor * std::pow(base, power));
    }
    std::erase_if(ticks, [&](double tick) { return tick < least_ || tick > most_; });
    return ticks;
  }

  std::vector<double> evenly_spaced_ticks() const {
    std::vector<double> ticks = linear_ticks(most_ - least_);
    const double step = ticks[1];
    for (double& tick : ticks) tick += std::ceil(least_ / step) * step;
    // A count of GPUs is never fractional.
    std::erase_if(ticks, [&](double tick) {
      return tick > most_ || (axis_.counts_gpus && std::abs(tick - std::round(tick)) > 1e-6);
    });
    return ticks;
  }

  ChartAxis axis_;
  /// The coordinates at which `least_` and `most_` are drawn.
  double from_, to_;
  double least_ = 0, most_ = 0;
};

/// The grid lines, tick labels, axis lines and axis titles.
std::string axes_svg(const Chart& chart, const Scale& x, const Scale& y) {
  std::string svg;
  for (const double tick : x.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4}</text>)",
        x(tick), kPlotTop, kPlotBottom, kPlotBottom + 17, tick_text(tick));
  }
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4}</text>)",
        y(tick), kPlotLeft, kPlotRight, kPlotLeft - 4, tick_text(tick));
  }
  return svg +
         fmt::format(
             R"svg(<path class="axis" d="M{0} {1}V{2}H{3}"/><text x="{4}" y="{5}" text-anchor="middle">{6}</text>
<text transform="translate(12 {7}) rotate(-90)" text-anchor="middle">{8}</text>)svg",
             kPlotLeft, kPlotTop, kPlotBottom, kPlotRight, (kPlotLeft + kPlotRight) / 2,
             kPlotBottom + 37, escaped(chart.x.title), (kPlotTop + kPlotBottom) / 2,
             escaped(chart.y.title));
}

/// A dot for each point, whose <title> a browser shows as a tooltip, and the line through the dots.
std::string series_svg(const ChartSeries& series, const char* colour, const Scale& x,
                       const Scale& y) {
  std::string line;
  std::string dots;
  for (const ChartPoint& point : series.points) {
    const std::string centre = fmt::format(R"(cx="{:.1f}" cy="{:.1f}")", x(point.x), y(point.y));
    line += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y));
    dots += fmt::format(R"(<circle {} r="3.5" stroke="{}" fill="{}"><title>{}</title></circle>)",
                        centre, colour, point.is_hollow ? "#fff" : colour, escaped(point.tooltip));
    if (point.is_ringed) dots += fmt::format(R"(<circle class="ring" {} r="8"/>)", centre);
  }
  return (series.is_joined
              ? fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/>)",
                            line, colour)
              : "") +
         (series.colour && series.has_dots ? dots : "") + "\n";
}

}  // namespace

TimeUnit::TimeUnit(double seconds) {
  if (seconds >= 1) return;
  name = seconds >= 1e-3 ? "ms" : "\u00b5s";
  per_second = seconds >= 1e-3 ? 1e3 : 1e6;
}

std::string chart_figure(const Chart& chart) {
  std::vector<double> xs;
  std::vector<double> ys;
  for (const ChartSeries& series : chart.series) {
    for (const ChartPoint& point : series.points) {
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
  }
  if (xs.empty()) return "";
  if (chart.limit) ys.push_back(chart.limit->y);
  const Scale x(chart.x, xs, kPlotLeft, kPlotRight);
  const Scale y(chart.y, ys, kPlotBottom, kPlotTop);
  std::string svg;
  std::string legend;
  for (const ChartSeries& series : chart.series) {
    if (series.points.empty()) continue;
    const char* colour = series.colour ? colour_of(*series.colour) : kGrey;
    // SVG paints later elements on top, so prepending keeps the first series in front.
    svg.insert(0, series_svg(series, colour, x, y));
    legend += legend_entry_html(colour, series.name);
  }
  if (chart.limit) {
    svg += fmt::format(R"(<path class="limit" d="M{} {:.1f}H{}"/>)", kPlotLeft, y(chart.limit->y),
                       kPlotRight);
    legend += fmt::format(R"(<span class="entry"><span class="dashes"></span>{}</span>)",
                          escaped(chart.limit->name));
  }
  return fmt::format(
      R"(<figure><h3>{0}</h3><svg class="chart" viewBox="0 0 396 254" role="img" aria-label="{0}">{1}</svg>
<figcaption class="note">{2}</figcaption></figure>
)",
      escaped(chart.title), axes_svg(chart, x, y) + svg, legend);
}

std::string swatch_html(std::size_t colour) {
  return fmt::format(R"(<span class="swatch" style="background:{}"></span>)", colour_of(colour));
}

std::string bars_figure(const std::string& title, std::span<const Part> parts, double whole,
                        const std::function<std::string(double)>& amount_text) {
  std::string rows;
  for (const auto& [name, amount] : parts) {
    if (amount <= 1e-6 * whole) continue;
    rows += fmt::format(
        R"(<span>{0}</span><span class="track"><span style="width:{1:.1f}%"></span></span>
<span class="number">{2}</span><span class="number note">{3:.1f}%</span>)",
        escaped(name), std::min(100.0, 100 * amount / whole), amount_text(amount),
        100 * amount / whole);
  }
  return fmt::format("<figure><h3>{}</h3><div class=\"bars\">{}</div></figure>\n", escaped(title),
                     rows);
}

std::string timeline_figure(const Timeline& timeline) {
  // The view box is stretched to the page's width, so this only sets the resolution.
  constexpr double kWidth = 10'000;
  // This must match the line height of .timeline in `chart_style`.
  constexpr std::size_t kRowPixels = 18;
  double seconds = 1e-9;
  for (const auto& span : timeline.spans) seconds = std::max(seconds, span.end_seconds);
  // One SVG path for each activity keeps the page small when there are thousands of spans.
  std::map<std::string, std::string> paths;
  for (const auto& [row, activity, start, end] : timeline.spans) {
    const double width = kWidth * (end - start) / seconds;
    if (width < 0.1) continue;
    // Each span is drawn slightly short, so that back-to-back spans can be told apart.
    paths[activity] += fmt::format("M{0:.1f} {1}.1h{2:.1f}v.8h-{2:.1f}z", kWidth * start / seconds,
                                   row, width - std::min(10.0, width / 8));
  }
  std::string svg;
  std::string legend;
  for (std::size_t i = 0; const auto& [activity, path] : paths) {
    svg += fmt::format(R"(<path fill="{}" d="{}"/>)", activity_colour_of(i), path);
    legend += legend_entry_html(activity_colour_of(i++), activity);
  }
  std::string rows;
  for (const std::string& row : timeline.rows) rows += fmt::format("<div>{}</div>", escaped(row));
  const TimeUnit unit(seconds);
  std::string ticks;
  for (const double tick : linear_ticks(seconds * unit.per_second)) {
    ticks += fmt::format(R"(<span style="left:{:.2f}%">{}</span>)",
                         100 * tick / unit.per_second / seconds, tick_text(tick));
  }
  return fmt::format(R"(<figure><div class="timeline"><div>{0}</div>
<svg viewBox="0 0 {1} {2}" preserveAspectRatio="none" style="height:{3}px" role="img" aria-label="Timeline">{4}</svg>
<div></div><div class="ticks">{5}</div><div></div><div class="centred">Time ({6})</div></div>
<figcaption class="note">{7}{8}</figcaption></figure>
)",
                     rows, kWidth, timeline.rows.size(), kRowPixels * timeline.rows.size(), svg,
                     ticks, unit.name, legend, escaped(timeline.note));
}

std::string_view chart_style() {
  return R"(
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 19rem), 1fr)); gap: 0 1.5rem; }
.figures.pairs { grid-template-columns: repeat(auto-fill, minmax(min(100%, 24rem), 1fr)); }
figure h3 { margin: 0 0 0.4rem; }
svg.chart, .timeline svg { min-width: 0; }
.grid { stroke: #e8ebef; } .axis { stroke: #57606a; fill: none; }
.limit { stroke: #b3261e; stroke-dasharray: 5 4; } .ring { stroke: #1b1f24; fill: none; stroke-width: 1.5; }
.entry { display: inline-block; margin-right: 0.8em; }
.dashes { display: inline-block; width: 1.4em; margin-right: 0.3em; vertical-align: middle; border-top: 2px dashed #b3261e; }
.bars { display: grid; grid-template-columns: fit-content(45%) 1fr auto auto; gap: 0.2rem 0.6rem; align-items: center; font-size: 0.9rem; }
.track { background: #eef1f4; height: 0.9em; } .track span { display: block; height: 100%; background: #57606a; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.timeline { display: grid; grid-template-columns: auto 1fr; gap: 0 0.5rem; padding-right: 1rem; font-size: 13px; line-height: 18px; white-space: nowrap; }
.ticks { position: relative; height: 20px; border-top: 1px solid #57606a; }
.ticks span { position: absolute; transform: translateX(-50%); } .centred { text-align: center; }
)";
}

}  // namespace twinrank::simulate::report
