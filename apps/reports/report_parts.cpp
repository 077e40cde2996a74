#include "reports/report_parts.h"

#include <fmt/ranges.h>

#include <utility>

namespace twinrank::apps {
namespace {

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

std::string setting_text(const ParameterValue& value) {
  constexpr std::size_t kMostListed = 8;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  const auto* list = std::get_if<std::vector<std::int64_t>>(&value);
  if (list == nullptr) return to_string(value);
  if (list->size() <= kMostListed) return fmt::to_string(fmt::join(*list, ","));
  return fmt::format("{},...,{}", fmt::join(std::span(*list).first(kMostListed - 1), ","),
                     list->back());
}

std::string with_commas(std::int64_t number) {
  std::string text = std::to_string(number);
  for (auto place = std::ssize(text) - 3; place > 0; place -= 3) text.insert(place, ",");
  return text;
}

std::string duration_text(std::chrono::duration<double> duration) {
  const double seconds = duration.count();
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.2f} ms", seconds * 1e3)
                         : fmt::format("{:.1f} us", seconds * 1e6);
}

std::string links_text(const Cluster& cluster) {
  return fmt::format(
      "{} x {} on NVLink at {:.0f} GB/s; {:.0f} Gb/s of network a GPU",
      cluster.gpus_per_node * cluster.nodes_per_nvlink_domain, cluster.gpu.name,
      cluster.nvlink_bytes_per_second / 1e9,
      cluster.nic_bytes_per_second * cluster.nics_per_node / cluster.gpus_per_node * 8 / 1e9);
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

std::string labelled(std::string_view label, const std::vector<std::string>& texts) {
  std::string lines;
  for (const std::string& text : texts)
    lines += fmt::format("  {:15}{}\n", std::exchange(label, ""), text);
  return lines;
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

}  // namespace twinrank::apps
