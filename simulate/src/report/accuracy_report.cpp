// The text and JSON of an Accuracy and of a ClusterFit.

#include "cost/calibration/predicted_timing.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report.h"
#include "twinrank/core/internal/report_text.h"
#include "twinrank/core/internal/timing_extension.h"
#include "twinrank/simulate/accuracy.h"

namespace twinrank::simulate {
namespace {

using internal::Json;
using internal::TextAndJson;

/// How a timed operation is shown.
struct RunLabel {
  /// Timings that differ only in size form a series, such as "all-reduce 4x8" (nodes x ranks).
  std::string series;
  std::string sizes;
  /// The operation's columns, named as in a CSV file of timings.
  Json columns;
};

RunLabel label_of(const CollectiveRun& run) {
  // A run that leaves ranks_per_node to the cluster is shown by its number of ranks alone.
  if (run.ranks_per_node == 0) {
    return {fmt::format("{} on {} ranks", to_string(run.collective), run.ranks),
            fmt::format("{} B", run.size_bytes),
            {{"collective", to_string(run.collective)},
             {"ranks", run.ranks},
             {"bytes", run.size_bytes}}};
  }
  const int nodes = run.ranks / run.ranks_per_node;
  return {fmt::format("{} {}x{}", to_string(run.collective), nodes, run.ranks_per_node),
          fmt::format("{} B", run.size_bytes),
          {{"collective", to_string(run.collective)},
           {"nodes", nodes},
           {"ranks_per_node", run.ranks_per_node},
           {"bytes", run.size_bytes}}};
}

RunLabel label_of(const GemmRun& run) {
  return {"gemm",
          fmt::format("{}x{}x{}", run.m, run.n, run.k),
          {{"dtype", to_string(run.dtype)}, {"m", run.m}, {"n", run.n}, {"k", run.k}}};
}

RunLabel label_of(const AttentionRun& run) {
  return {run.backward ? "attention backward" : "attention",
          fmt::format("{}x{}x{}, {}/{} heads", run.batch, run.queries, run.keys, run.heads,
                      run.kv_heads),
          {{"dtype", to_string(run.dtype)},
           {"batch", run.batch},
           {"q_len", run.queries},
           {"kv_len", run.keys},
           {"heads", run.heads},
           {"kv_heads", run.kv_heads},
           {"head_dim", run.head_dim},
           {"pass", run.backward ? "backward" : "forward"}}};
}

RunLabel label_of(const internal::ScaledGemmRun& run) {
  RunLabel label = label_of(GemmRun{.m = run.m, .n = run.n, .k = run.k});
  label.series += fmt::format(" {}", precision_name(run.precision));
  label.columns["dtype"] = precision_name(run.precision);
  return label;
}

RunLabel label_of(const internal::LibraryAttentionRun& run) {
  RunLabel label = label_of(run.sizes);
  label.columns["value_dim"] = run.value_dim;
  if (run.library) {
    const std::string name =
        internal::attention_library_names().at(static_cast<std::size_t>(*run.library));
    label.series += " " + name;
    label.columns["kernel"] = name;
  }
  return label;
}

RunLabel label_of(const internal::ExpertsRun& run) {
  return {fmt::format("experts {}", precision_name(run.precision)),
          fmt::format("{}x{}x{}, {} of {}", run.tokens, run.hidden, run.intermediate, run.top_k,
                      run.experts),
          {{"dtype", precision_name(run.precision)},
           {"tokens", run.tokens},
           {"hidden", run.hidden},
           {"intermediate", run.intermediate},
           {"top_k", run.top_k},
           {"experts", run.experts},
           {"etp", run.etp},
           {"ep", run.ep},
           {"routing", run.power_law ? fmt::format("power_law_{}", *run.power_law) : "balanced"}}};
}

RunLabel label_of(const internal::DeepEpRun& run) {
  const char* exchange = run.is_combine ? "combine" : "dispatch";
  return {fmt::format("DeepEP {}", exchange),
          fmt::format("{}x{}, {} SMs", run.tokens, run.hidden, run.multiprocessors),
          {{"exchange", exchange},
           {"node_num", run.nodes},
           {"sms", run.multiprocessors},
           {"num_token", run.tokens},
           {"hidden_size", run.hidden},
           {"num_topk", run.top_k},
           {"num_experts", run.experts}}};
}

/// Puts the site (the installation that made the measurement), or else the cluster, before the
/// series, since each site is a series of its own.
RunLabel row_label(const PredictedTiming& row) {
  RunLabel label = internal::visit_run(row.measured, [](const auto& run) { return label_of(run); });
  const std::string& site = row.measured.site;
  label.series = fmt::format("{} {}", site.empty() ? row.cluster_name : site, label.series);
  return label;
}

Json row_json(const PredictedTiming& row) {
  Json json = row_label(row).columns;
  json.update({{"place", row.measured.place},
               {"site", row.measured.site},
               {"cluster", row.cluster_name},
               {"measured_us", row.measured.seconds * 1e6},
               {"predicted_us", row.predicted_seconds * 1e6},
               {"error_percent", 100 * row.relative_error()},
               {"extrapolated", row.is_extrapolated}});
  return json;
}

TextAndJson series_summary(const std::string& name, const std::vector<double>& errors) {
  const auto [median, p90] = summarise_errors(errors);
  return {fmt::format("{:48}{:6} {:8.1f}% {:8.1f}%\n", name, errors.size(), median, p90),
          {{"name", name},
           {"count", errors.size()},
           {"median_error_percent", median},
           {"p90_error_percent", p90}}};
}

/// A line for each series, and a last line for all the timings.
TextAndJson summary_table(const std::vector<PredictedTiming>& rows) {
  Named<std::vector<double>> errors_by_series;
  std::vector<double> all_errors;
  for (const PredictedTiming& row : rows) {
    errors_by_series[row_label(row).series].push_back(row.relative_error());
    all_errors.push_back(row.relative_error());
  }
  TextAndJson table{
      fmt::format("{:48}{:>6}{:>10}{:>10}\n", "absolute error", "rows", "median", "90th")};
  for (const auto& [series, errors] : errors_by_series) {
    const TextAndJson line = series_summary(series, errors);
    table.text += line.text;
    table.json["series"].push_back(line.json);
  }
  TextAndJson last_line = series_summary("all", all_errors);
  table.text += last_line.text;
  last_line.json.erase("name");
  table.json.update(last_line.json);
  return table;
}

/// The clusters are copies, because `settings_of` hands out pointers that can change a cluster.
TextAndJson changed_constants(Cluster before, Cluster after) {
  TextAndJson changes{.json = Json::array()};
  const std::vector<internal::Setting> old_settings = internal::settings_of(before);
  const std::vector<internal::Setting> new_settings = internal::settings_of(after);
  for (std::size_t i = 0; i < new_settings.size(); ++i) {
    const std::string from = old_settings[i].text();
    const std::string to = new_settings[i].text();
    if (from == to) continue;
    changes.text += fmt::format("  {:32}{:>14} -> {}\n", new_settings[i].key, from, to);
    changes.json.push_back({{"key", new_settings[i].key}, {"before", from}, {"after", to}});
  }
  return changes;
}

}  // namespace

std::string Accuracy::text() const {
  std::string text = fmt::format("{:48}{:>28}{:>14}{:>14}{:>9}\n", "series", "size", "measured us",
                                 "predicted us", "error");
  for (const PredictedTiming& row : *rows_) {
    const RunLabel label = row_label(row);
    text += fmt::format("{:48}{:>28}{:14.2f}{:14.2f}{:+8.1f}%{}\n", label.series, label.sizes,
                        row.measured.seconds * 1e6, row.predicted_seconds * 1e6,
                        100 * row.relative_error(), row.is_extrapolated ? "  extrapolated" : "");
  }
  return text + "\n" + summary_text();
}

std::string Accuracy::summary_text() const { return summary_table(*rows_).text; }

std::string Accuracy::json() const {
  Json json = Json::object();
  for (const PredictedTiming& row : *rows_) json["rows"].push_back(row_json(row));
  json.update(summary_table(*rows_).json);
  return internal::json_text(json);
}

std::string ClusterFit::text() const {
  // Past this many, the rows would push the constants out of a terminal's scrollback.
  constexpr std::size_t kMostListedRows = 200;
  const std::string changes =
      fmt::format("Fitted {} to {}:\n{}\n", start_.name, internal::counted(own_timings_, "timing"),
                  changed_constants(start_, fitted_).text);
  if (!before_ || !after_) {
    return changes +
           "No timing was measured on this cluster, so the fit used only the timings of clusters "
           "with the same GPU architecture or network fabric.\n";
  }
  return fmt::format(
      "{}Residuals on the fitted timings (the median was {:.1f}% before the fit):\n{}{}", changes,
      before_->median_error_percent(),
      own_timings_ <= kMostListedRows ? after_->text() : after_->summary_text(),
      internal::labelled("WARNING", warnings_));
}

std::string ClusterFit::json() const {
  Json json = after_ ? Json::parse(after_->json()) : Json{{"rows", Json::array()}};
  if (before_) json["median_error_before_percent"] = before_->median_error_percent();
  json["cluster"] = start_.name;
  json["warnings"] = warnings_;
  json["constants"] = changed_constants(start_, fitted_).json;
  return internal::json_text(json);
}

}  // namespace twinrank::simulate
