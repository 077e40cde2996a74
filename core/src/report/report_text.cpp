// Formats the numbers, durations and settings that appear in several text reports.

#include "twinrank/core/internal/report_text.h"

#include <fmt/ranges.h>

#include <array>
#include <span>

#include "twinrank/core/internal/cluster_extension.h"

namespace twinrank::internal {

std::string_view version() { return TWINRANK_VERSION; }

std::string producer() { return fmt::format("twinrank {}", version()); }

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

std::string long_duration_text(std::chrono::duration<double> duration) {
  constexpr std::array<std::pair<double, const char*>, 4> kUnits = {
      {{365.25 * 86'400, "years"}, {86'400, "days"}, {3600, "hours"}, {60, "minutes"}}};
  for (const auto& [seconds, name] : kUnits) {
    if (duration.count() >= 2 * seconds)
      return fmt::format("{:.3g} {}", duration.count() / seconds, name);
  }
  return fmt::format("{:.3g} s", duration.count());
}

std::string links_text(const Cluster& cluster) {
  constexpr int kBitsPerByte = 8;
  const double network_bytes_per_second_per_gpu =
      cluster.nic_bytes_per_second * cluster.nics_per_node / cluster.gpus_per_node;
  return fmt::format("{} x {} on {} at {:.0f} GB/s; {:.0f} Gb/s of network per GPU",
                     cluster.gpus_per_node * cluster.nodes_per_nvlink_domain, cluster.gpu.name,
                     port_name(cluster), port_bytes_per_second(cluster) / 1e9,
                     network_bytes_per_second_per_gpu * kBitsPerByte / 1e9);
}

std::string labelled(std::string_view label, const std::vector<std::string>& texts) {
  std::string lines;
  for (const std::string& text : texts) {
    lines += fmt::format("  {:15}{}\n", label, text);
    label = "";
  }
  return lines;
}

}  // namespace twinrank::internal
