#include <fmt/ranges.h>

#include "command.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/models.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/planning.h"
#include "twinrank/validate/rounding.h"

namespace twinrank::apps {
namespace {

Report options_report(std::span<const Option> options) {
  Report report{.json = Json::array()};
  for (const Option& option : options) {
    const std::string fallback = option.fallback ? "; default " + to_string(*option.fallback) : "";
    report.text += fmt::format("  {:19}{}\n{:21}({}{})\n", option.name, option.help, "",
                               accepted_values(option), fallback);
    report.json.push_back(
        {{"name", option.name},
         {"help", option.help},
         {"values", accepted_values(option)},
         {"default", option.fallback ? internal::parameter_json(*option.fallback) : Json()},
         {"required", option.required}});
  }
  return report;
}

Report algorithm_report(const Algorithm& algorithm) {
  const Report parameters = options_report(algorithm.parameters);
  const Report sizes = options_report(algorithm.sizes);
  return {fmt::format("{}\n{}\n\nInputs: {}\nOutputs: {}\n\nParameters, in a fixture or with "
                      "--set:\n{}\nSizes, for generate "
                      "and estimate, with --set:\n{}",
                      algorithm.name, algorithm.summary, fmt::join(algorithm.inputs, ", "),
                      fmt::join(algorithm.outputs, ", "), parameters.text, sizes.text),
          {{"name", algorithm.name},
           {"summary", algorithm.summary},
           {"inputs", algorithm.inputs},
           {"outputs", algorithm.outputs},
           {"parameters", parameters.json},
           {"sizes", sizes.json}}};
}

Report cluster_summary(const Cluster& cluster) {
  const int domain_gpus = cluster.gpus_per_node * cluster.nodes_per_nvlink_domain;
  const double network_rate =
      cluster.nic_bytes_per_second * cluster.nics_per_node / cluster.gpus_per_node;
  return {fmt::format("  {:25}{}\n", cluster.name, internal::links_text(cluster)),
          {{"name", cluster.name},
           {"gpu", cluster.gpu.name},
           {"gpu_memory_bytes", static_cast<std::int64_t>(cluster.gpu.memory_bytes)},
           {"gpus_per_nvlink_domain", domain_gpus},
           {"nvlink_bytes_per_second", cluster.nvlink_bytes_per_second},
           {"network_bytes_per_second", network_rate}}};
}

Report cluster_report(Cluster cluster) {
  Report report{data::cluster_text(cluster), cluster_summary(cluster).json};
  for (const internal::Setting& setting : internal::settings_of(cluster)) {
    const auto source = static_cast<std::size_t>(internal::source_of(cluster, setting.key));
    report.json["settings"].push_back({{"key", setting.key},
                                       {"value", setting.text()},
                                       {"source", internal::source_names().at(source)}});
  }
  return report;
}

Report rounding_report() {
  Report report{
      "Places of rounding, for `validate --rounding`. `default` stands for those with a star, and\n"
      "`none` for code that rounds only its results.\n\n"};
  for (const validate::RoundingPlace& place : validate::rounding_places()) {
    report.text +=
        fmt::format("{} {:15}{}\n", place.in_production ? '*' : ' ', place.name, place.meaning);
    report.json["rounding"].push_back(
        {{"name", place.name}, {"meaning", place.meaning}, {"default", place.in_production}});
  }
  return report;
}

Report overview() {
  Report report{"Algorithms (`twinrank list ALGORITHM` shows their parameters and sizes):\n"};
  for (const Algorithm& algorithm : catalogue()) {
    report.text += fmt::format("  {:25}{}\n", algorithm.name, algorithm.summary);
    report.json["algorithms"].push_back(algorithm_report(algorithm).json);
  }
  report.text += "\nClusters (`twinrank list CLUSTER` shows every figure and its source):\n";
  for (const Cluster& cluster : data::cluster_presets()) {
    const Report summary = cluster_summary(cluster);
    report.text += summary.text;
    report.json["clusters"].push_back(summary.json);
  }
  report.text +=
      "\nModels, for `twinrank plan` (`twinrank list layout` shows what --layout pins):\n";
  for (const Model& model : data::built_in_models()) {
    const std::int64_t parameters = simulate::parameter_count(model);
    report.text +=
        fmt::format("  {:25}{} parameters\n", model.name, internal::with_commas(parameters));
    report.json["models"].push_back({{"name", model.name}, {"parameters", parameters}});
  }
  report.text += fmt::format("\nSIMD targets on this machine: {}\n",
                             fmt::join(simulate::simd_targets(), ", "));
  report.json["simd_targets"] = simulate::simd_targets();
  return report;
}

Report list(const Arguments& arguments) {
  if (arguments.operands().empty()) return overview();
  const std::string& name = arguments.operands().front();
  if (name == "rounding") return rounding_report();
  if (name == "layout") {
    const Report parts = options_report(simulate::layout_options());
    return {"Parts of a layout, for `plan --layout tp=8,pp=4/8`:\n" + parts.text,
            {{"layout", parts.json}}};
  }
  if (std::ranges::count(data::built_in_models(), name, &Model::name) > 0) {
    internal::refuse("{0} is a model; `twinrank plan {0}` takes it", name);
  }
  const bool is_cluster = name.find_first_of("./") != std::string::npos ||
                          std::ranges::count(data::cluster_presets(), name, &Cluster::name) > 0;
  return is_cluster ? cluster_report(data::load_cluster(name))
                    : algorithm_report(find_algorithm(name));
}

}  // namespace

Command list_command() {
  return {.name = "list",
          .summary = "Show the algorithms, clusters and models, or one's details",
          .usage = "[ALGORITHM | CLUSTER | rounding | layout]",
          .example = "moe",
          .operands = {.least = 0, .most = 1},
          .run = list};
}

}  // namespace twinrank::apps
