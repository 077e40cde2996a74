#include "planning/layout.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string.hpp>

#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {
namespace {

constexpr const char* kModulesKey = "recompute_modules";

/// Calls `visit(key, field, is_used)` for each field.
template <typename AnyLayout, typename Visit>
void for_each_field(AnyLayout& layout, const Visit& visit) {
  visit("tp", layout.tp, true);
  visit("cp", layout.cp, true);
  visit("pp", layout.pp, true);
  visit("dp", layout.dp, true);
  visit("ep", layout.ep, true);
  visit("etp", layout.etp, true);
  visit("micro_batch", layout.micro_batch, true);
  visit("interleave", layout.interleave, true);
  visit("schedule", layout.schedule, true);
  visit("sequence_parallel", layout.sequence_parallel, true);
  visit("tp_overlap", layout.tp_overlap, true);
  visit("context", layout.context, true);
  visit("dispatcher", layout.dispatcher, true);
  visit("ep_overlap", layout.ep_overlap, true);
  visit("recompute", layout.recompute, true);
  visit(kModulesKey, layout.recompute_modules, layout.recompute == Recompute::modules);
  visit("recompute_layers", layout.recompute_layers, layout.recompute == Recompute::layers);
  visit("sharding", layout.sharding, true);
  visit("dp_replicate", layout.dp_replicate, layout.sharding == Sharding::hybrid);
  visit("dp_overlap", layout.dp_overlap, true);
  visit("attention", layout.attention, true);
  visit("cuda_graphs", layout.cuda_graphs, true);
}

const Option& layout_option(std::string_view key) {
  return internal::find_named(layout_options(), key, "key of a layout");
}

int index_of_choice(std::string_view key, const std::string& word) {
  const std::vector<std::string>& choices = layout_option(key).choices;
  const auto found = std::ranges::find(choices, word);
  if (found == choices.end()) {
    internal::refuse("{} has {}; {}", key, internal::in_quotes(word),
                     internal::suggest(word, choices));
  }
  return static_cast<int>(found - choices.begin());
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
      count("tp", "tensor-parallel size: the GPUs that split each matrix"),
      count("cp", "context-parallel size: the GPUs that split each sequence"),
      count("pp", "pipeline-parallel size: the stages that split the layers"),
      count("dp", "data-parallel size: the replicas that split the batch"),
      count("ep", "expert-parallel size: the GPUs that split a layer's experts"),
      count("etp", "expert tensor-parallel size: the GPUs that split each expert"),
      count("micro_batch", "sequences that pass through the pipeline together"),
      count("interleave", "chunks of layers on each stage (virtual pipeline stages)"),
      one_of("schedule", "the order of the pipeline's forward and backward passes",
             {"1f1b", "zero-bubble", "dualpipev"}),
      {"sequence_parallel", flag, "splits norms and residuals over the tp ranks"},
      {"tp_overlap", flag, "overlaps tensor parallelism's collectives with their GEMMs"},
      one_of("context", "how attention runs over the cp ranks", {"zigzag", "ulysses", "ring"}),
      one_of("dispatcher", "how tokens reach their experts: by NCCL, or by DeepEP's kernels",
             {"alltoall", "deepep"}),
      {"ep_overlap", flag, "overlaps one micro-batch's token exchange with another's compute"},
      one_of("recompute", "activation checkpointing: what the backward pass computes again",
             {"none", "selective", "full", "modules", "layers"}),
      one_of(kModulesKey, "the modules of each layer that are recomputed, joined by +",
             {"core_attn", "layernorm", "moe_act", "mla_up_proj", "mlp", "shared_experts", "moe"}),
      count("recompute_layers", "how many layers of each chunk are recomputed in full"),
      one_of("sharding",
             "what the replicas shard: optimizer is ZeRO-1, gradients ZeRO-2, parameters ZeRO-3 "
             "or FSDP, and hybrid HSDP",
             {"none", "optimizer", "parameters", "gradients", "hybrid"}),
      count("dp_replicate", "under hybrid sharding, the groups that each hold the whole model"),
      {"dp_overlap", flag, "overlaps data parallelism's collectives with compute"},
      one_of("attention", "a kernel such as FlashAttention's, or GEMMs that store every score",
             {"fused", "unfused"}),
      {"cuda_graphs", flag,
       "replays each layer as a CUDA graph, so that launches cost the host nothing"},
      {.name = "stages",
       .kind = integers,
       .help = "the layers in each chunk, as 7:8:8:7; the first and the last may be 0",
       .minimum = 0}};
  return kOptions;
}

int number_of(std::string_view key, const ParameterValue& value) {
  const auto* word = std::get_if<std::string>(&value);
  if (word != nullptr && key == kModulesKey) {
    std::vector<std::string> names;
    boost::split(names, *word, [](char character) { return character == '+'; });
    Modules modules = 0;
    for (const std::string& name : names) modules |= modules_of(index_of_choice(key, name));
    return static_cast<int>(modules);
  }
  if (word != nullptr) return index_of_choice(key, *word);
  const std::int64_t number = std::get<std::int64_t>(value);
  if (number > kMaxWorldSize)
    internal::refuse("{} is {}; use at most {}", key, number, kMaxWorldSize);
  return static_cast<int>(number);
}

std::string modules_text(Modules modules) {
  const std::vector<std::string>& names = layout_option(kModulesKey).choices;
  std::vector<std::string> chosen;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if ((modules & modules_of(i)) != 0) chosen.push_back(names[i]);
  }
  return fmt::to_string(fmt::join(chosen, "+"));
}

Parameters to_parameters(const Layout& layout) {
  Parameters parameters;
  for_each_field(layout, [&]<typename Field>(const char* key, Field field, bool is_used) {
    if (!is_used) return;
    if constexpr (std::is_same_v<Field, Modules>) {
      parameters.set(key, modules_text(field));
    } else if constexpr (std::is_enum_v<Field>) {
      parameters.set(key, layout_option(key).choices.at(static_cast<std::size_t>(field)));
    } else {
      parameters.set(key, std::int64_t{field});
    }
  });
  return parameters;
}

Layout to_layout(const Parameters& parameters) {
  Layout layout;
  for_each_field(layout, [&]<typename Field>(const char* key, Field& field, bool /*is_used*/) {
    if (parameters.contains(key))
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
