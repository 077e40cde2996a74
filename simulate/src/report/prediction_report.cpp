#include <array>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report.h"
#include "twinrank/core/internal/report_text.h"
#include "twinrank/simulate/report.h"

namespace twinrank::simulate {
namespace {

using internal::counted;
using internal::duration_text;
using internal::Json;
using internal::labelled;
using internal::TextAndJson;

using internal::byte_size;

double microseconds(Picoseconds time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

TextAndJson time_part(const Prediction& p) {
  return {
      labelled("time", {duration_text(p.time)}) +
          labelled(
              "slowest rank",
              {fmt::format(
                  "{}: computes for {}, is held up by transfers for {}, and waits for peers for {}",
                  p.slowest_rank, duration_text(p.compute_time),
                  duration_text(p.exposed_communication_time), duration_text(p.idle_time))}),
      {{"time_us", microseconds(p.time)},
       {"slowest_rank", p.slowest_rank},
       {"compute_us", microseconds(p.compute_time)},
       {"exposed_communication_us", microseconds(p.exposed_communication_time)},
       {"idle_us", microseconds(p.idle_time)}}};
}

TextAndJson path_part(const Prediction& p) {
  constexpr std::size_t kMostLines = 5;
  std::vector<std::string> lines;
  Json parts = Json::array();
  for (const PathPart& part : p.critical_path) {
    const double share = p.time.count() == 0 ? 0 : microseconds(part.time) / microseconds(p.time);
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

TextAndJson memory_part(const Prediction& p, const Gpu& gpu) {
  const bool fits = static_cast<double>(p.peak_memory_bytes) <= gpu.memory_bytes;
  return {labelled("peak memory", {fmt::format("{} a rank, {} the {}'s {}",
                                               byte_size(static_cast<double>(p.peak_memory_bytes)),
                                               fits ? "within" : "MORE THAN", gpu.name,
                                               byte_size(gpu.memory_bytes))}),
          {{"peak_memory_bytes", p.peak_memory_bytes},
           {"gpu_memory_bytes", static_cast<std::int64_t>(gpu.memory_bytes)},
           {"fits_in_memory", fits}}};
}

TextAndJson traffic_part(const Prediction& p) {
  TextAndJson report{
      labelled("traffic",
               {fmt::format("{} on NVLink, and {} on the network, of which {} crosses the spine",
                            byte_size(p.nvlink_traffic_bytes), byte_size(p.network_traffic_bytes),
                            byte_size(p.spine_traffic_bytes))}),
      {{"nvlink_traffic_bytes", p.nvlink_traffic_bytes},
       {"network_traffic_bytes", p.network_traffic_bytes},
       {"spine_traffic_bytes", p.spine_traffic_bytes},
       {"busiest_link", nullptr}}};
  if (const LinkLoad& link = p.busiest_link; !link.name.empty()) {
    report.text +=
        labelled("busiest link", {fmt::format("{}: {}, which fills {:.0f}% of the time", link.name,
                                              byte_size(link.bytes), 100 * link.utilisation)});
    report.json["busiest_link"] = {
        {"name", link.name}, {"carried_bytes", link.bytes}, {"utilisation", link.utilisation}};
  }
  return report;
}

TextAndJson solver_part(const Solver& solver) {
  const auto index = static_cast<std::size_t>(solver.sharing);
  const std::array<std::string, 3> texts = {
      "no two flows shared a link", "links shared max-min fairly, solved exactly",
      fmt::format("links shared max-min fairly, approximately: an exact end is at most {:.1f}% "
                  "sooner (see --exact)",
                  100 * solver.error_bound)};
  return {labelled("solver",
                   {fmt::format("{}, {} and {}", counted(solver.programs, "program"),
                                counted(solver.clocks, "clock"), counted(solver.flows, "flow")),
                    texts.at(index)}),
          {{"solver",
            {{"programs", solver.programs},
             {"clocks", solver.clocks},
             {"flows", solver.flows},
             {"sharing", std::array{"none", "exact", "approximate"}.at(index)},
             {"error_bound", solver.error_bound}}}}};
}

TextAndJson caveats_part(const Prediction& p) {
  std::vector<std::string> left_out;
  if (p.network_traffic_bytes > 0)
    left_out.emplace_back("incast, flow control, congestion control and other jobs' traffic");
  return {labelled("extrapolates", p.extrapolations) + labelled("leaves out", left_out) +
              labelled("WARNING", p.warnings),
          {{"extrapolations", p.extrapolations}, {"warnings", p.warnings}}};
}

TextAndJson prediction_report(const Prediction& prediction, const Cluster& cluster) {
  TextAndJson report{fmt::format("Predicted on {}, not measured\n", cluster.name),
                     {{"cluster", cluster.name}}};
  for (const TextAndJson& part :
       {time_part(prediction), path_part(prediction), memory_part(prediction, cluster.gpu),
        traffic_part(prediction), solver_part(prediction.solver), caveats_part(prediction)}) {
    report.text += part.text;
    report.json.update(part.json);
  }
  return report;
}

}  // namespace

std::string prediction_text(const Prediction& prediction, const Cluster& cluster) {
  return prediction_report(prediction, cluster).text;
}

std::string prediction_json(const Prediction& prediction, const Cluster& cluster) {
  return internal::json_text(prediction_report(prediction, cluster).json);
}

}  // namespace twinrank::simulate
