// `twinrank list`: shows what is built in, or the details of one algorithm or cluster.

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

/// Two lines for each option: its help, and then the values that it accepts.
Report options_report(std::span<const Option> options) {
  Report report{.json = Json::array()};
  std::size_t name_width = 0;
  for (const Option& option : options) name_width = std::max(name_width, option.name.size());
  for (const Option& option : options) {
    const std::string default_text =
        option.fallback ? "; default " + to_string(*option.fallback) : "";
    report.text += fmt::format("  {:{}}  {}\n  {:{}}  ({}{})\n", option.name, name_width,
                               option.help, "", name_width, accepted_values(option), default_text);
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
  return {fmt::format("{}\n{}\n\nInputs: {}\nOutputs: {}\n\n"
                      "Parameters, which come from a fixture or from --set:\n{}\n"
                      "Sizes, which generate and estimate take from --set:\n{}",
                      algorithm.name, algorithm.summary, fmt::join(algorithm.inputs, ", "),
                      fmt::join(algorithm.outputs, ", "), parameters.text, sizes.text),
          {{"name", algorithm.name},
           {"summary", algorithm.summary},
           {"inputs", algorithm.inputs},
           {"outputs", algorithm.outputs},
           {"parameters", parameters.json},
           {"sizes", sizes.json}}};
}

/// One line of text about the cluster's links, and its main figures as JSON.
Report cluster_summary(const Cluster& cluster) {
  const int domain_gpus = cluster.gpus_per_node * cluster.nodes_per_nvlink_domain;
  const double network_bytes_per_second_per_gpu =
      cluster.nic_bytes_per_second * cluster.nics_per_node / cluster.gpus_per_node;
  return {fmt::format("  {:25}{}\n", cluster.name, internal::links_text(cluster)),
          {{"name", cluster.name},
           {"gpu", cluster.gpu.name},
           {"gpu_memory_bytes", static_cast<std::int64_t>(cluster.gpu.memory_bytes)},
           {"gpus_per_nvlink_domain", domain_gpus},
           {"nvlink_bytes_per_second", cluster.nvlink_bytes_per_second},
           {"network_bytes_per_second", network_bytes_per_second_per_gpu}}};
}

/// The text is the cluster as a TOML file, which a user can save and edit.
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

/// The places at which `validate --rounding` can allow the code under test to round. A place is
/// `in_production` if PyTorch, FlashAttention-style kernels or NCCL ordinarily round there, and
/// those places are the default.
Report rounding_report() {
  Report report{
      "Where the code under test may round, for `validate --rounding`. `default` means all the\n"
      "starred names, and `none` means code that rounds only its final results.\n\n"};
  for (const validate::RoundingPlace& place : validate::rounding_places()) {
    report.text +=
        fmt::format("{} {:15}{}\n", place.in_production ? '*' : ' ', place.name, place.meaning);
    report.json["rounding"].push_back(
        {{"name", place.name}, {"meaning", place.meaning}, {"default", place.in_production}});
  }
  return report;
}

/// Everything that is built in. The JSON has each algorithm's details too.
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
      "\nModels, for `twinrank plan` (`twinrank list layout` shows the keys of --layout):\n";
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
    const Report keys = options_report(simulate::layout_options());
    // A slash separates alternatives: pp=4/8 lets the planner use 4 or 8 pipeline stages.
    return {"Keys of a parallel layout, for `plan --layout tp=8,pp=4/8`:\n" + keys.text,
            {{"layout", keys.json}}};
  }
  if (std::ranges::count(data::built_in_models(), name, &Model::name) > 0) {
    internal::refuse("{0} is a model; try `twinrank plan {0}`", name);
  }
  // No algorithm's name has a dot or a slash, so such a name is the path of a cluster file.
  const bool is_cluster = name.find_first_of("./") != std::string::npos ||
                          std::ranges::count(data::cluster_presets(), name, &Cluster::name) > 0;
  return is_cluster ? cluster_report(data::load_cluster(name))
                    : algorithm_report(find_algorithm(name));
}

}  // namespace

Command list_command() {
  return {
      .name = "list",
      .summary = "List the built-in algorithms, clusters and models, or show the details of one",
      .usage = "[ALGORITHM | CLUSTER | rounding | layout]",
      .example = "moe",
      .operands = {.least = 0, .most = 1},
      .run = list};
}

}  // namespace twinrank::apps
