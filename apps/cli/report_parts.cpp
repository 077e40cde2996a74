#include "report_parts.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "twinrank/core/internal/format.h"

namespace twinrank::cli {
namespace {

using internal::byte_size;

double microseconds(Picoseconds time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

/// As `--set` takes it, but for the middle of a long list.
std::string setting_text(const ParameterValue& value) {
  constexpr std::size_t kMostListed = 8;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  const auto* list = std::get_if<std::vector<std::int64_t>>(&value);
  if (list == nullptr) return to_string(value);
  if (list->size() <= kMostListed) return fmt::to_string(fmt::join(*list, ","));
  return fmt::format("{},...,{}", fmt::join(std::span(*list).first(kMostListed - 1), ","),
                     list->back());
}

Json to_json(const validate::Difference& difference) {
  const auto type = [](const std::optional<TensorType>& side) {
    return side ? Json(to_string(*side)) : Json();
  };
  Json json{{"rank", difference.rank},
            {"name", difference.name},
            {"left_type", type(difference.left_type)},
            {"right_type", type(difference.right_type)}};
  if (difference.differing_elements > 0) {
    json["differing_elements"] = difference.differing_elements;
    json["first_index"] = difference.first_index;
    json["left_value"] = difference.left_value;
    json["right_value"] = difference.right_value;
  }
  return json;
}

}  // namespace

Json to_json(const ParameterValue& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

std::string duration_text(std::chrono::duration<double> duration) {
  const double seconds = duration.count();
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.2f} ms", seconds * 1e3)
                         : fmt::format("{:.1f} us", seconds * 1e6);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Report heading(std::string_view algorithm, int world_size, const Parameters& parameters) {
  Report report{
      fmt::format("{} on {}", algorithm, counted(world_size, "rank")),
      {{"algorithm", algorithm}, {"world_size", world_size}, {"parameters", Json::object()}}};
  const char* separator = ": ";
  for (const auto& [name, value] : parameters.values()) {
    report.text += fmt::format("{}{}={}", std::exchange(separator, " "), name, setting_text(value));
    report.json["parameters"][name] = to_json(value);
  }
  report.text += "\n";
  return report;
}

Report prediction_report(const Prediction& prediction, const Cluster& cluster) {
  const Picoseconds waiting = prediction.time - prediction.compute_time;
  const bool fits = prediction.peak_memory_bytes <= cluster.gpu.memory_bytes;
  return {fmt::format("Predicted on {} (from data sheets; not calibrated, not measured)\n"
                      "  time         {}\n"
                      "  slowest rank {}: computes for {}, and waits for communication for {}\n"
                      "  peak memory  {} a rank, {} the {}'s {}\n"
                      "  traffic      {} on NVLink, {} on the network\n",
                      cluster.name, duration_text(prediction.time), prediction.slowest_rank,
                      duration_text(prediction.compute_time), duration_text(waiting),
                      byte_size(static_cast<double>(prediction.peak_memory_bytes)),
                      fits ? "within" : "MORE THAN", cluster.gpu.name,
                      byte_size(static_cast<double>(cluster.gpu.memory_bytes)),
                      byte_size(prediction.nvlink_traffic_bytes),
                      byte_size(prediction.network_traffic_bytes)),
          {{"cluster", cluster.name},
           {"time_us", microseconds(prediction.time)},
           {"slowest_rank", prediction.slowest_rank},
           {"compute_us", microseconds(prediction.compute_time)},
           {"waiting_us", microseconds(waiting)},
           {"peak_memory_bytes", prediction.peak_memory_bytes},
           {"gpu_memory_bytes", cluster.gpu.memory_bytes},
           {"fits_in_memory", fits},
           {"nvlink_traffic_bytes", prediction.nvlink_traffic_bytes},
           {"network_traffic_bytes", prediction.network_traffic_bytes}}};
}

Report differences_report(std::span<const validate::Difference> differences, std::string_view left,
                          std::string_view right) {
  constexpr std::size_t kMostLines = 8;
  Report report{.json = Json::array()};
  for (const validate::Difference& difference : differences) {
    if (report.json.size() < kMostLines) {
      report.text += fmt::format("  {}\n", validate::describe(difference, left, right));
    }
    report.json.push_back(to_json(difference));
  }
  if (differences.size() > kMostLines) {
    report.text +=
        fmt::format("  and {} more, which --json lists\n", differences.size() - kMostLines);
  }
  return report;
}

}  // namespace twinrank::cli
