#include "timing_errors.h"

#include <algorithm>
#include <cmath>

#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::apps {
namespace {

/// What rows that belong together share, and what tells them apart.
struct RowText {
  std::string series;
  std::string sizes;
  Json json;
};

RowText text_of(const CollectiveRun& run) {
  const int nodes = run.ranks / run.ranks_per_node;
  return {fmt::format("{} {}x{}", to_string(run.collective), nodes, run.ranks_per_node),
          fmt::format("{} B", run.size_bytes),
          {{"collective", to_string(run.collective)},
           {"nodes", nodes},
           {"ranks_per_node", run.ranks_per_node},
           {"bytes", run.size_bytes}}};
}

RowText text_of(const GemmRun& run) {
  return {"gemm",
          fmt::format("{}x{}x{}", run.m, run.n, run.k),
          {{"dtype", to_string(run.dtype)}, {"m", run.m}, {"n", run.n}, {"k", run.k}}};
}

RowText text_of(const AttentionRun& run) {
  return {run.backward ? "attention backward" : "attention",
          fmt::format("{}x{}x{}, {}/{} heads", run.batch, run.queries, run.keys, run.heads,
                      run.kv_heads),
          {{"dtype", to_string(run.dtype)},
           {"batch", run.batch},
           {"q_len", run.queries},
           {"kv_len", run.keys},
           {"heads", run.heads},
           {"kv_heads", run.kv_heads},
           {"head_dim", run.head_dim}}};
}

/// Between the two nearest, as NumPy has it.
double percentile(const std::vector<double>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   place - std::floor(place));
}

Report summary_of(const std::string& name, std::vector<double> errors) {
  for (double& error : errors) error = 100 * std::abs(error);
  std::ranges::sort(errors);
  const double median = percentile(errors, 0.5);
  const double high = percentile(errors, 0.9);
  return {fmt::format("{:48}{:6} {:8.1f}% {:8.1f}%\n", name, errors.size(), median, high),
          {{"name", name},
           {"count", errors.size()},
           {"median_error_percent", median},
           {"p90_error_percent", high}}};
}

}  // namespace

Compared::Compared(const Timing& measured, const Cluster& cluster)
    : timing(measured), cluster_name(cluster.name) {
  const simulate::RunPrediction prediction =
      internal::placed(measured.place, [&] { return simulate::predict(measured.run, cluster); });
  predicted_seconds = prediction.seconds;
  is_extrapolated = !prediction.extrapolations.empty();
}

Report errors_report(const std::vector<Compared>& rows, bool lists_rows) {
  Report report;
  if (lists_rows) {
    report.text = fmt::format("{:48}{:>28}{:>14}{:>14}{:>9}\n", "series", "size", "measured us",
                              "predicted us", "error");
  }
  Named<std::vector<double>> by_series;
  std::vector<double> all;
  for (const Compared& row : rows) {
    const Timing& timing = row.timing;
    RowText text = std::visit([](const auto& run) { return text_of(run); }, timing.run);
    const std::string series =
        fmt::format("{} {}", timing.site.empty() ? row.cluster_name : timing.site, text.series);
    by_series[series].push_back(all.emplace_back(row.error()));
    if (lists_rows) {
      report.text += fmt::format("{:48}{:>28}{:14.2f}{:14.2f}{:+8.1f}%{}\n", series, text.sizes,
                                 timing.seconds * 1e6, row.predicted_seconds * 1e6,
                                 100 * row.error(), row.is_extrapolated ? "  extrapolated" : "");
    }
    text.json.update({{"place", timing.place},
                      {"site", timing.site},
                      {"cluster", row.cluster_name},
                      {"measured_us", timing.seconds * 1e6},
                      {"predicted_us", row.predicted_seconds * 1e6},
                      {"error_percent", 100 * row.error()},
                      {"extrapolated", row.is_extrapolated}});
    report.json["rows"].push_back(std::move(text.json));
  }
  report.text += fmt::format("{}{:48}{:>6}{:>10}{:>10}\n", lists_rows ? "\n" : "",
                             "size of the error", "rows", "median", "90th");
  for (const auto& [series, errors] : by_series) {
    const Report summary = summary_of(series, errors);
    report.text += summary.text;
    report.json["series"].push_back(summary.json);
  }
  Report whole = summary_of("all", all);
  report.text += whole.text;
  whole.json.erase("name");
  report.json.update(whole.json);
  return report;
}

}  // namespace twinrank::apps
