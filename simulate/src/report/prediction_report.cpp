// The text and JSON of a prediction. Each section gives a few labelled lines and the matching keys.

#include <algorithm>
#include <array>

#include "cost/network/rack_placement.h"
#include "cost/prices/deepep.h"
#include "cost/prices/kernel_evidence.h"
#include "cost/replay/replay.h"
#include "cost/script/script_load.h"
#include "report/perfetto_timeline.h"
#include "report/script_report.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report.h"
#include "twinrank/core/internal/report_text.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/report.h"

namespace twinrank::simulate {
namespace {

using internal::byte_size;
using internal::counted;
using internal::duration_text;
using internal::Json;
using internal::labelled;
using internal::TextAndJson;

using report::microseconds;

TextAndJson time_section(const Prediction& prediction) {
  return {
      labelled("time", {duration_text(prediction.time)}) +
          labelled("slowest rank",
                   {fmt::format(
                       "{}: {} of compute, {} of exposed communication, and {} waiting for peers",
                       prediction.slowest_rank, duration_text(prediction.compute_time),
                       duration_text(prediction.exposed_communication_time),
                       duration_text(prediction.idle_time))}),
      {{"time_us", microseconds(prediction.time)},
       {"slowest_rank", prediction.slowest_rank},
       {"compute_us", microseconds(prediction.compute_time)},
       {"exposed_communication_us", microseconds(prediction.exposed_communication_time)},
       {"idle_us", microseconds(prediction.idle_time)}}};
}

/// Imbalance is the busiest rank's kernel time divided by the mean.
TextAndJson imbalance_section(const std::vector<Picoseconds>& kernel_times) {
  const auto least = std::ranges::min_element(kernel_times);
  const auto most = std::ranges::max_element(kernel_times);
  double total_us = 0;
  for (const Picoseconds time : kernel_times) total_us += microseconds(time);
  const double mean_us = total_us / static_cast<double>(kernel_times.size());
  const double imbalance = *least == *most ? 1 : microseconds(*most) / mean_us;
  const auto least_busy_rank = least - kernel_times.begin();
  const auto busiest_rank = most - kernel_times.begin();
  std::vector<std::string> lines;
  // Anything smaller would print as 1.00x.
  if (imbalance >= 1.005) {
    lines.push_back(fmt::format(
        "{:.2f}x the mean: kernels take {} on rank {}, and only {} on rank {}", imbalance,
        duration_text(*most), busiest_rank, duration_text(*least), least_busy_rank));
  }
  return {labelled("imbalance", lines),
          {{"imbalance", imbalance},
           {"kernel_time",
            {{"least_us", microseconds(*least)},
             {"mean_us", mean_us},
             {"most_us", microseconds(*most)},
             {"least_busy_rank", least_busy_rank},
             {"busiest_rank", busiest_rank}}}}};
}

TextAndJson critical_path_section(const Prediction& prediction) {
  // The text lists the longest few parts that take at least 0.5% of the time. The JSON has all.
  constexpr std::size_t kMostLines = 5;
  std::vector<std::string> lines;
  Json parts = Json::array();
  for (const PathPart& part : prediction.critical_path) {
    const double share =
        prediction.time.count() == 0 ? 0 : microseconds(part.time) / microseconds(prediction.time);
    if (lines.size() < kMostLines && share >= 0.005) {
      lines.push_back(fmt::format("{:3.0f}% {:>10}  {} x {} at {}{}", 100 * share,
                                  duration_text(part.time), part.steps, part.operation, part.site,
                                  part.method.empty() ? "" : ", by " + part.method));
    }
    parts.push_back({{"operation", part.operation},
                     {"site", part.site},
                     {"method", part.method},
                     {"steps", part.steps},
                     {"time_us", microseconds(part.time)}});
  }
  return {labelled("critical path", lines), {{"critical_path", parts}}};
}

TextAndJson memory_section(const Prediction& prediction, const Gpu& gpu) {
  const bool fits = static_cast<double>(prediction.peak_memory_bytes) <= gpu.memory_bytes;
  return {
      labelled("peak memory",
               {fmt::format("{} per rank, {} the {}'s {}",
                            byte_size(static_cast<double>(prediction.peak_memory_bytes)),
                            fits ? "within" : "MORE THAN", gpu.name, byte_size(gpu.memory_bytes))}),
      {{"peak_memory_bytes", prediction.peak_memory_bytes},
       {"gpu_memory_bytes", static_cast<std::int64_t>(gpu.memory_bytes)},
       {"fits_in_memory", fits}}};
}

TextAndJson traffic_section(const Prediction& prediction, const Cluster& cluster) {
  TextAndJson result{
      labelled(
          "traffic",
          {fmt::format("{} on {}, and {} on the network, of which {} crosses the spine",
                       byte_size(prediction.nvlink_traffic_bytes), internal::port_name(cluster),
                       byte_size(prediction.network_traffic_bytes),
                       byte_size(prediction.spine_traffic_bytes))}),
      {{"nvlink_traffic_bytes", prediction.nvlink_traffic_bytes},
       {"network_traffic_bytes", prediction.network_traffic_bytes},
       {"spine_traffic_bytes", prediction.spine_traffic_bytes},
       {"busiest_link", nullptr}}};
  if (const LinkLoad& link = prediction.busiest_link; !link.name.empty()) {
    result.text +=
        labelled("busiest link", {fmt::format("{}: {}, a utilisation of {:.0f}%", link.name,
                                              byte_size(link.bytes), 100 * link.utilisation)});
    result.json["busiest_link"] = {
        {"name", link.name}, {"carried_bytes", link.bytes}, {"utilisation", link.utilisation}};
  }
  return result;
}

/// Ranks that behave alike are recorded and timed only once, so the counts can be far below the
/// world size.
TextAndJson solver_section(const Solver& solver) {
  // Both arrays below are in the order of Solver::Sharing.
  const auto index = static_cast<std::size_t>(solver.sharing);
  const std::array<std::string, 3> texts = {
      "no two flows shared a link", "links shared max-min fairly, solved exactly",
      fmt::format(
          "links shared max-min fairly, approximately: exact sharing would end at most {:.1f}% "
          "sooner (see --exact)",
          100 * solver.error_bound)};
  return {labelled("solver",
                   {fmt::format("{} recorded, {} timed, and {}", counted(solver.programs, "rank"),
                                counted(solver.clocks, "rank"), counted(solver.flows, "flow")),
                    texts.at(index)}),
          {{"solver",
            {{"programs", solver.programs},
             {"clocks", solver.clocks},
             {"flows", solver.flows},
             {"sharing", std::array{"none", "exact", "approximate"}.at(index)},
             {"error_bound", solver.error_bound}}}}};
}

/// `used` are the families of the kernels. Those of the links are added here.
TextAndJson fit_error_section(const Prediction& prediction, const Cluster& cluster,
                              std::vector<internal::Family> used) {
  using enum internal::Family;
  if (prediction.nvlink_traffic_bytes > 0) used.push_back(nvlink);
  if (prediction.network_traffic_bytes > 0) used.push_back(network);
  TextAndJson result{"", {{"fit_errors", Json::object()}}};
  if (!used.empty()) {
    result.text =
        labelled("fit error",
                 {fit_error_text(cluster, used),
                  "as median (90th percentile), on the timings that the cluster was fitted to"});
  }
  for (const auto& [family, error] : cluster.extension->fit_errors) {
    result.json["fit_errors"][family] = {{"timings", error.timings},
                                         {"median_percent", error.median_percent},
                                         {"p90_percent", error.p90_percent}};
  }
  return result;
}

TextAndJson caveats_section(const Prediction& prediction) {
  std::vector<std::string> not_modelled;
  if (prediction.network_traffic_bytes > 0)
    not_modelled.emplace_back("incast, flow control, congestion control and other jobs' traffic");
  return {labelled("extrapolated", prediction.extrapolations) +
              labelled("not modelled", not_modelled) + labelled("WARNING", prediction.warnings),
          {{"extrapolations", prediction.extrapolations}, {"warnings", prediction.warnings}}};
}

/// What a report says beyond the prediction, where the trace is at hand.
struct TraceFacts {
  TextAndJson imbalance = {"", Json::object()};
  std::vector<internal::Family> kernel_families;
  /// Null unless the trace is of a script that used its GPU.
  const report::ScriptProfile* script = nullptr;
};

/// Without the trace, any compute is taken to be GEMMs and attention.
TraceFacts facts_of(const Prediction& prediction, const Cluster& cluster) {
  if (prediction.compute_time.count() == 0) return {};
  return {
      .kernel_families = {internal::Family::gemm, family_of(cluster.extension->attention_library)}};
}

TextAndJson prediction_report(const Prediction& prediction, const Cluster& cluster,
                              const TraceFacts& facts) {
  TextAndJson result{fmt::format("Predicted on {}, not measured\n", cluster.name),
                     {{"cluster", cluster.name}}};
  std::vector sections = {time_section(prediction),
                          facts.imbalance,
                          critical_path_section(prediction),
                          memory_section(prediction, cluster.gpu),
                          traffic_section(prediction, cluster),
                          solver_section(prediction.solver),
                          fit_error_section(prediction, cluster, facts.kernel_families),
                          caveats_section(prediction)};
  if (facts.script != nullptr) {
    // A training step says more than the whole run, which starts by building the model.
    if (facts.script->step) {
      sections[0].text = labelled("whole run", {duration_text(prediction.time)});
      sections[2].text.clear();
    }
    sections[3] = report::memory_section(*facts.script);
    sections.insert(sections.end() - 1, report::assumptions_section(*facts.script));
    sections.insert(sections.begin(), report::step_section(*facts.script));
  }
  for (const TextAndJson& section : sections) {
    result.text += section.text;
    result.json.update(section.json);
  }
  return result;
}

TextAndJson estimate_report(const Trace& trace, const Prediction& prediction,
                            const Cluster& cluster, const report::ScriptProfile* script) {
  const internal::TraceData& data = trace.data();
  TraceFacts facts{imbalance_section(kernel_time_by_rank(trace, cluster)),
                   families_of(data.kernels, under_load_of(data, cluster)), script};
  if (uses_deepep(data)) facts.kernel_families.push_back(internal::Family::deepep);
  TextAndJson result = prediction_report(prediction, cluster, facts);
  result.json["idle_gpus"] =
      idle_gpus(cluster, data.world_size(),
                scheduled_nodes_per_rack(cluster, data.world_size(), group_spans(data)));
  return result;
}

}  // namespace

std::string prediction_text(const Prediction& prediction, const Cluster& cluster) {
  return prediction_report(prediction, cluster, facts_of(prediction, cluster)).text;
}

std::string prediction_json(const Prediction& prediction, const Cluster& cluster) {
  return internal::json_text(
      prediction_report(prediction, cluster, facts_of(prediction, cluster)).json);
}

struct EstimateReport::Contents {
  Trace trace;
  Prediction prediction;
  std::optional<report::ScriptProfile> script;
  TextAndJson sections;
};

EstimateReport::EstimateReport(const Trace& trace, const Cluster& cluster,
                               const EstimateOptions& options) {
  internal::check_cluster(cluster);
  const bool is_script = trace.data().script.has_value();
  StepSpans spans;
  Contents contents{trace, price_and_replay(trace, cluster, options, is_script ? &spans : nullptr)};
  if (is_script) contents.script.emplace(trace, cluster, spans);
  contents.sections = estimate_report(trace, contents.prediction, cluster,
                                      contents.script ? &*contents.script : nullptr);
  contents_ = std::make_shared<const Contents>(std::move(contents));
}

const Prediction& EstimateReport::prediction() const { return contents_->prediction; }

std::string EstimateReport::text() const { return contents_->sections.text; }

std::string EstimateReport::json() const { return internal::json_text(contents_->sections.json); }

std::string EstimateReport::html() const {
  return report::estimate_page(contents_->trace, contents_->script, text());
}

std::string EstimateReport::timeline() const {
  const internal::TraceData& trace = contents_->trace.data();
  if (!trace.script) return perfetto_timeline(prediction());
  return report::timeline_with_names(prediction(), [&](const TraceEvent& step) {
    return report::stream_name(trace.program_of(step.rank), step.stream);
  });
}

}  // namespace twinrank::simulate
