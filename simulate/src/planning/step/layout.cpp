#include "planning/step/layout.h"

#include <fmt/ranges.h>

#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {
namespace {

const Option& layout_option(std::string_view key) {
  return internal::find_named(layout_options(), key, "part of a layout");
}

std::string layout_value_text(const ParameterValue& value) {
  if (const auto* list = std::get_if<std::vector<std::int64_t>>(&value))
    return fmt::to_string(fmt::join(*list, ":"));
  const auto* word = std::get_if<std::string>(&value);
  return word != nullptr ? *word : to_string(value);
}

}  // namespace

std::span<const Option> layout_options() {
  using enum Option::Kind;
  const auto count = [](const char* name, const char* help) {
    return Option{.name = name, .help = help, .minimum = 1};
  };
  const auto one_of = [](const char* name, const char* help, std::vector<std::string> choices) {
    return Option{.name = name, .kind = choice, .help = help, .choices = std::move(choices)};
  };
  static const std::vector<Option> kOptions = {
      count("gpus", "tp x cp x pp x dp"),
      count("tp", "ranks that share each matrix"),
      count("cp", "ranks that share each sequence"),
      count("pp", "stages of the pipeline"),
      count("dp", "copies that take different sequences"),
      count("ep", "ranks of a stage that share the experts"),
      count("micro_batch", "sequences that pass the pipeline together"),
      count("interleave", "chunks of layers on each stage; 1 is plain 1F1B"),
      {"sequence_parallel", flag, "split norms and residuals over the tp ranks"},
      {"tp_overlap", flag,
       "overlap those gathers and scatters with their products; off unless pinned"},
      one_of("context", "attention over cp ranks; ring is tried only if pinned",
             {"zigzag", "ulysses", "ring"}),
      one_of("recompute", "selective is attention alone", {"none", "selective", "full"}),
      one_of("sharding", "what the cp x dp copies split", {"none", "optimizer", "parameters"}),
      one_of("attention", "unfused is tried only if pinned", {"fused", "unfused"}),
      {.name = "stages",
       .kind = integers,
       .help = "layers in each chunk, as 7:8:8:7; near equal unless pinned",
       .minimum = 1}};
  return kOptions;
}

int number_of(std::string_view key, const ParameterValue& value) {
  if (const auto* word = std::get_if<std::string>(&value)) {
    const std::vector<std::string>& choices = layout_option(key).choices;
    return static_cast<int>(std::ranges::find(choices, *word) - choices.begin());
  }
  const std::int64_t number = std::get<std::int64_t>(value);
  if (number > kMaxWorldSize)
    internal::refuse("{} is {}; use at most {}", key, number, kMaxWorldSize);
  return static_cast<int>(number);
}

Parameters to_parameters(const Layout& layout) {
  Parameters parameters;
  for_each_field(layout, [&]<typename Field>(const char* key, Field field) {
    if constexpr (std::is_enum_v<Field>) {
      parameters.set(key, layout_option(key).choices.at(static_cast<std::size_t>(field)));
    } else {
      parameters.set(key, std::int64_t{field});
    }
  });
  return parameters;
}

Layout to_layout(const Parameters& parameters) {
  Layout layout;
  for_each_field(layout, [&]<typename Field>(const char* key, Field& field) {
    field = static_cast<Field>(number_of(key, parameters.values().at(key)));
  });
  return layout;
}

std::string layout_text(const Parameters& layout) {
  std::vector<std::string> settings;
  for (const Option& option : layout_options()) {
    if (!layout.contains(option.name)) continue;
    settings.push_back(option.name + "=" + layout_value_text(layout.values().at(option.name)));
  }
  return fmt::to_string(fmt::join(settings, ","));
}

}  // namespace twinrank::simulate
