// Reads frameworks' TOML files. The built-in ones, in simulate/frameworks/, are compiled in.

#include "planning/framework.h"

#include <toml++/toml.h>

#include <algorithm>
#include <variant>

#include "framework_texts.h"
#include "planning/search/pins.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/internal/framework_file.h"

namespace twinrank::simulate {
namespace {

using internal::refuse;

struct NumberKey {
  double* field;
  double least, most;
};

/// Takes a key's text, and throws InputError if it is not valid.
using TextKey = std::function<void(const std::string&)>;
using FrameworkKey = std::variant<bool*, NumberKey, TextKey>;

template <typename Enum>
TextKey choice_of(Enum& field, std::vector<std::string> choices) {
  return [&field, choices = std::move(choices)](const std::string& word) {
    const auto found = std::ranges::find(choices, word);
    if (found == choices.end())
      refuse("{} is unknown; {}", internal::in_quotes(word), internal::suggest(word, choices));
    field = static_cast<Enum>(found - choices.begin());
  };
}

Named<FrameworkKey> keys_of(Framework& into) {
  const auto share = [](double& field) { return NumberKey{&field, 0.01, 2}; };
  const auto bytes = [](double& field) { return NumberKey{&field, 0, 8}; };
  Named<FrameworkKey> keys = {
      {"layout", TextKey([&](const std::string& text) {
         into.layout = text;
         const Pins checked(text);
       })},
      {"selective_recompute", TextKey([&](const std::string& text) {
         into.selective_recompute =
             text == "per_op" ? modules_of(Module::per_op) : number_of("recompute_modules", text);
       })},
      {"attention_kernel", choice_of(into.attention_kernel, internal::attention_library_names())},
      {"cross_entropy", choice_of(into.cross_entropy, {"fused", "float32_in_place", "autograd"})},
      {"quantized_weights", choice_of(into.quantized_weights, {"primary", "cached", "recast"})},
      {"fuses_elementwise", &into.fuses_elementwise},
      {"fuses_gradient_accumulation", &into.fuses_gradient_accumulation},
      {"overlaps_weight_all_gather", &into.overlaps_weight_all_gather},
      {"pipeline_keeps_weights", &into.pipeline_keeps_weights},
      {"pipelines_tied_embeddings", &into.pipelines_tied_embeddings},
      {"cuda_graphs_on_racks", &into.cuda_graphs_on_racks},
      {"weight_bytes", bytes(into.weight_bytes)},
      {"master_weight_bytes", bytes(into.master_weight_bytes)},
      {"gradient_bytes", bytes(into.gradient_bytes)},
      {"reduced_gradient_bytes", bytes(into.reduced_gradient_bytes)},
      {"fitted.ampere_gemm_share", share(into.ampere_gemm_share)},
      {"fitted.hopper_gemm_share", share(into.hopper_gemm_share)},
      {"fitted.blackwell_gemm_share", share(into.blackwell_gemm_share)},
      {"fitted.low_precision_share", share(into.low_precision_share)},
      {"fitted.grouped_gemm_share", share(into.grouped_gemm_share)},
      {"fitted.attention_share", share(into.attention_share)},
      {"fitted.scan_share", share(into.scan_share)},
      {"fitted.memory_share", share(into.memory_share)},
      {"fitted.deepep_speedup", NumberKey{&into.deepep_speedup, 0.01, 100}},
      {"fitted.overlap_exposed", NumberKey{&into.overlap_exposed, 0, 1}},
      {"fitted.launch_seconds", NumberKey{&into.launch_seconds, 0, 1}},
      {"fitted.step_seconds", NumberKey{&into.step_seconds, 0, 3600}}};
  std::size_t kind = 0;
  for (const std::string name : {"error.dense", "error.long", "error.moe"}) {
    StepError& error = into.errors.at(kind++);
    keys.emplace(name + ".runs", NumberKey{&error.runs, 0, 1e6});
    keys.emplace(name + ".median_percent", NumberKey{&error.median_percent, 0, 100});
    keys.emplace(name + ".p90_percent", NumberKey{&error.p90_percent, 0, 1000});
  }
  return keys;
}

void read_value(const FrameworkKey& key, const toml::node& node) {
  if (const auto* flag = std::get_if<bool*>(&key)) {
    if (!node.is_boolean()) refuse("use true or false, without quotes");
    **flag = node.value_or(false);
  } else if (const auto* number = std::get_if<NumberKey>(&key)) {
    const double value = node.is_number() ? node.value_or(0.0) : -1;
    if (std::isnan(value) || value < number->least || value > number->most)
      refuse("use a number from {} to {}, without quotes", number->least, number->most);
    *number->field = value;
  } else {
    if (!node.is_string()) refuse("use text in quotes");
    std::get<TextKey>(key)(node.value_or(std::string()));
  }
}

void read_table(const toml::table& file, Framework& framework) {
  const Named<FrameworkKey> keys = keys_of(framework);
  std::vector<std::string> names;
  for (const auto& [name, key] : keys) names.push_back(name);
  std::vector<std::pair<std::string, const toml::table*>> tables = {{"", &file}};
  while (!tables.empty()) {
    const auto [prefix, table] = tables.back();
    tables.pop_back();
    for (const auto& entry : *table) {
      const std::string name = prefix + std::string(entry.first.str());
      const toml::node& node = entry.second;
      if (node.is_table()) tables.emplace_back(name + ".", node.as_table());
      if (node.is_table() || name == "base") continue;
      internal::with_error_context(fmt::format("{}:{}: {}", framework.name,
                                               node.source().begin.line, internal::in_quotes(name)),
                                   [&] {
                                     if (!keys.contains(name))
                                       refuse("unknown key; {}", internal::suggest(name, names));
                                     read_value(keys.at(name), node);
                                   });
    }
  }
}

toml::table parse_table(const std::string& name, std::string_view text) {
  if (text.size() > kMostFrameworkBytes) {
    refuse("{}: the file has {}; a framework's may have {}, so keep only its settings", name,
           internal::byte_size(static_cast<double>(text.size())),
           internal::byte_size(kMostFrameworkBytes));
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    refuse("{}:{}: the file is not TOML: {}", name, error.source().begin.line,
           internal::in_quotes(error.description()));
  }
}

}  // namespace

const Framework& built_in_framework(std::string_view name) {
  static const std::vector<Framework> kFrameworks = [] {
    std::vector<Framework> frameworks;
    for (const auto& [own_name, own_text] : kFrameworkTexts) {
      Framework& framework = frameworks.emplace_back(Framework{.name = own_name});
      for (const char* text : {kCommonFrameworkText, own_text})
        read_table(parse_table(own_name, text), framework);
    }
    return frameworks;
  }();
  return internal::find_named(std::span(kFrameworks), name, "framework");
}

Framework parse_framework(const std::string& name, std::string_view text) {
  const toml::table file = parse_table(name, text);
  Framework framework = internal::with_error_context(name, [&] {
    if (!file["base"].is_string())
      refuse(R"(base is missing; add a line such as base = "megatron")");
    return built_in_framework(file["base"].value_or(std::string()));
  });
  framework.name = name;
  read_table(file, framework);
  return framework;
}

}  // namespace twinrank::simulate
