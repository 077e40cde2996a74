#include <fmt/ranges.h>

#include "command.h"
#include "report_parts.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::cli {
namespace {

Report options_report(std::span<const Option> options) {
  Report report{.json = Json::array()};
  for (const Option& option : options) {
    const std::string fallback = option.fallback ? "; default " + to_string(*option.fallback) : "";
    report.text += fmt::format("  {:16}{}\n{:18}({}{})\n", option.name, option.help, "",
                               accepted_values(option), fallback);
    report.json.push_back({{"name", option.name},
                           {"help", option.help},
                           {"values", accepted_values(option)},
                           {"default", option.fallback ? to_json(*option.fallback) : Json()},
                           {"required", option.required}});
  }
  return report;
}

Report algorithm_report(const Algorithm& algorithm) {
  const Report parameters = options_report(algorithm.parameters);
  const Report sizes = options_report(algorithm.sizes);
  return {fmt::format("{}\n{}\n\nParameters, in a fixture or with --set:\n{}\nSizes, for generate "
                      "and estimate, with --set:\n{}",
                      algorithm.name, algorithm.summary, parameters.text, sizes.text),
          {{"name", algorithm.name},
           {"summary", algorithm.summary},
           {"parameters", parameters.json},
           {"sizes", sizes.json}}};
}

Report overview() {
  Report report{"Algorithms (`twinrank list ALGORITHM` shows their parameters and sizes):\n"};
  for (const Algorithm& algorithm : catalogue()) {
    report.text += fmt::format("  {:25}{}\n", algorithm.name, algorithm.summary);
    report.json["algorithms"].push_back(algorithm_report(algorithm).json);
  }
  report.text += "\nClusters:\n";
  for (const Cluster& cluster : data::cluster_presets()) {
    report.text += fmt::format(
        "  {:25}{} x {} on NVLink at {:.0f} GB/s; {:.0f} Gb/s of network a GPU\n", cluster.name,
        cluster.gpus_per_nvlink_domain, cluster.gpu.name, cluster.nvlink.bytes_per_second / 1e9,
        cluster.network.bytes_per_second * 8 / 1e9);
    report.json["clusters"].push_back(
        {{"name", cluster.name},
         {"gpu", cluster.gpu.name},
         {"gpu_memory_bytes", cluster.gpu.memory_bytes},
         {"gpus_per_nvlink_domain", cluster.gpus_per_nvlink_domain},
         {"nvlink_bytes_per_second", cluster.nvlink.bytes_per_second},
         {"network_bytes_per_second", cluster.network.bytes_per_second}});
  }
  report.text += fmt::format("\nSIMD targets on this machine: {}\n",
                             fmt::join(simulate::simd_targets(), ", "));
  report.json["simd_targets"] = simulate::simd_targets();
  return report;
}

Report list(const Arguments& arguments) {
  return arguments.operands().empty()
             ? overview()
             : algorithm_report(find_algorithm(arguments.operands().front()));
}

}  // namespace

Command list_command() {
  return {"list",
          "Show the algorithms and clusters, or one algorithm's parameters",
          "[ALGORITHM]",
          "moe",
          0,
          1,
          {},
          list};
}

}  // namespace twinrank::cli
