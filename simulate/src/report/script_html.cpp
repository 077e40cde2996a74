// An estimate as one self-contained page. A script's has charts of its step and of its memory.

#include <fmt/format.h>

#include <algorithm>

#include "cost/picoseconds.h"
#include "report/charts.h"
#include "report/script_report.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/markup.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::simulate::report {
namespace {

constexpr std::string_view kEstimateStyle = R"(
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f3f5f7; padding: 0.6rem; }
.warning { border-left: 3px solid #e69f00; padding-left: 0.7rem; }
td, p, h1 { overflow-wrap: anywhere; } td:first-child { white-space: nowrap; }
figure svg { max-width: 32rem; }
)";

std::string seconds_as_text(double seconds) {
  return internal::duration_text(std::chrono::duration<double>(seconds));
}

std::string parts_table(std::string_view title, std::span<const Part> parts,
                        const std::function<std::string(double)>& amount_text) {
  constexpr std::size_t kMostRows = 12;
  std::string rows;
  for (const Part& part : parts.first(std::min(parts.size(), kMostRows))) {
    rows +=
        fmt::format("<tr><td>{}<td>{}\n", amount_text(part.amount), internal::escaped(part.name));
  }
  return rows.empty() ? "" : fmt::format("<h3>{}</h3>\n<table>\n{}</table>\n", title, rows);
}

std::string step_html(const ScriptProfile& profile, const StepProfile& step) {
  const std::vector<Part> parts = {
      {"compute", in_seconds(step.compute_time)},
      {"exposed communication", in_seconds(step.exposed_communication_time)},
      {"waiting for the host", in_seconds(step.host_time)}};
  std::vector<Part> exposed;
  exposed.reserve(step.exposed.size());
  for (const StepProfile::Exposed& each : step.exposed) {
    exposed.push_back(
        {fmt::format("{} x {}", each.calls, profile.text_of(each)), in_seconds(each.time)});
  }
  const Picoseconds whole = step.compute_time + step.exposed_communication_time + step.host_time;
  return "<h2>Time</h2>\n" +
         bars_figure(
             fmt::format("Step {} on rank {}, which computes longest", step.number, step.rank),
             parts, in_seconds(whole), seconds_as_text) +
         parts_table("Exposed communication, by line and group", exposed, seconds_as_text);
}

/// Each point is the highest level in its slice of the run, so that no peak is lost.
ChartSeries memory_series(const ScriptProfile& profile, std::int64_t MemoryProfile::Level::* amount,
                          const TimeUnit& unit) {
  constexpr double kSlices = 300;
  constexpr double kBytesPerGib = 1 << 30;
  const double slice_seconds = in_seconds(profile.memory_times.back()) / kSlices;
  ChartSeries series;
  double slice_end_seconds = -1;
  for (std::size_t i = 0; i < profile.memory_times.size(); ++i) {
    const double seconds = in_seconds(profile.memory_times[i]);
    const double level = static_cast<double>(profile.memory.by_step[i].*amount) / kBytesPerGib;
    if (seconds > slice_end_seconds) {
      series.points.push_back({.x = seconds * unit.per_second});
      slice_end_seconds = seconds + slice_seconds;
    }
    series.points.back().y = std::max(series.points.back().y, level);
  }
  return series;
}

std::string memory_html(const ScriptProfile& profile) {
  const MemoryProfile& memory = profile.memory;
  const TimeUnit unit(in_seconds(profile.memory_times.back()));
  Chart chart{
      .title = fmt::format("Memory over time, on rank {}", memory.rank),
      .x = {fmt::format("Predicted time ({})", unit.name), /*is_logarithmic=*/false},
      .y = {"Memory (GiB)", /*is_logarithmic=*/false},
      .limit = Chart::Limit{"capacity", static_cast<double>(memory.capacity_bytes) / (1 << 30)}};
  for (const auto& [name, amount] :
       {std::pair("allocated", &MemoryProfile::Level::allocated_bytes),
        std::pair("reserved", &MemoryProfile::Level::reserved_bytes)}) {
    ChartSeries series = memory_series(profile, amount, unit);
    series.name = name;
    series.colour = chart.series.size();
    series.has_dots = false;
    chart.series.push_back(std::move(series));
  }
  return "<h2>Memory</h2>\n" + chart_figure(chart) +
         bars_figure("Live at the peak, by kind", memory.by_kind,
                     static_cast<double>(memory.peak.allocated_bytes), internal::byte_size) +
         parts_table("By module", memory.by_module, internal::byte_size) +
         parts_table("By the line that made it", memory.by_line, internal::byte_size);
}

std::string script_html(const ScriptProfile& profile) {
  const MemoryProfile& memory = profile.memory;
  std::string html = fmt::format(
      "<p>Predicted on {}, not measured.</p>\n<table>\n<tr><th scope=\"row\">Step time<td>{}\n"
      "<tr><th scope=\"row\">Peak memory<td>{} allocated, {} reserved<br><span "
      "class=\"{}\">{}</span>\n</table>\n",
      internal::escaped(profile.cluster.name), internal::escaped(profile.step_text()),
      internal::byte_size(static_cast<double>(memory.peak.allocated_bytes)),
      internal::byte_size(static_cast<double>(memory.peak.reserved_bytes)),
      memory.out_of_memory ? "bad" : "good", internal::escaped(profile.fit_text()));
  for (const std::string& warning : profile.trace.data().warnings) {
    html += fmt::format("<p class=\"warning\">{}</p>\n", internal::escaped(warning));
  }
  if (profile.step) html += step_html(profile, *profile.step);
  return html + memory_html(profile) + "<h2>The whole estimate, and what it assumes</h2>\n";
}

}  // namespace

std::string estimate_page(const Trace& trace, const std::optional<ScriptProfile>& profile,
                          const std::string& text) {
  const std::string title =
      fmt::format("{} on {}", trace.name(), internal::counted(trace.world_size(), "rank"));
  return internal::html_page(
      title,
      fmt::format("<h1>{}</h1>\n{}<pre>{}</pre>\n<p class=\"note\">Written by {}.</p>\n",
                  internal::escaped(title), profile ? script_html(*profile) : "",
                  internal::escaped(text), internal::producer()),
      fmt::format("{}{}", kEstimateStyle, chart_style()));
}

}  // namespace twinrank::simulate::report
