#include "planning/emit/torchtitan_recipe.h"

#include <array>

namespace twinrank::simulate::emit {
namespace {

/// What tells the models of torchtitan's recipes apart. `intermediate` is that of a dense MLP.
struct ModelSizes {
  bool operator==(const ModelSizes&) const = default;

  std::int64_t layers = 0, hidden = 0, vocabulary = 0, intermediate = 0, experts = 0;
};

struct ShippedRecipe {
  std::string_view module;
  std::string_view config;
  ModelSizes sizes;
  /// The length of its RoPE table.
  std::int64_t most_sequence_tokens = 0;
  Recipe precision = Recipe::bf16;
};

constexpr std::array<ShippedRecipe, 9> kShippedRecipes = {{
    {"llama3", "llama3_8b", {32, 4096, 128'256, 14'336, 0}, 131'072},
    {"llama3", "llama3_8b_mxfp8", {32, 4096, 128'256, 14'336, 0}, 131'072, Recipe::mxfp8},
    {"llama3", "llama3_70b", {80, 8192, 128'256, 28'672, 0}, 131'072},
    {"llama3", "llama3_405b", {126, 16'384, 128'256, 53'248, 0}, 131'072, Recipe::fp8},
    {"qwen3", "qwen3_30b_a3b", {48, 2048, 151'936, 0, 128}, 40'960},
    {"deepseek_v3", "deepseek_v3_671b", {61, 7168, 129'280, 18'432, 256}, 16'384},
    {"deepseek_v3",
     "deepseek_v3_671b_float8",
     {61, 7168, 129'280, 18'432, 256},
     16'384,
     Recipe::fp8},
    {"gpt_oss", "gpt_oss_20b", {24, 2880, 201'088, 0, 32}, 131'072},
    {"gpt_oss", "gpt_oss_120b", {36, 2880, 201'088, 0, 128}, 131'072},
}};

ModelSizes sizes_of(const internal::Architecture& model) {
  const auto* mlp = internal::find_block<internal::Mlp>(model.layers);
  const auto* moe = internal::find_block<internal::Moe>(model.layers);
  return {std::ssize(model.layers), model.hidden, model.vocabulary,
          mlp == nullptr ? 0 : mlp->intermediate, moe == nullptr ? 0 : moe->experts};
}

/// The model's recipe in the plan's precision, or else its first, or else null.
const ShippedRecipe* closest_recipe(const Launch& launch) {
  const ModelSizes sizes = sizes_of(launch.model);
  const ShippedRecipe* closest = nullptr;
  for (const ShippedRecipe& recipe : kShippedRecipes) {
    if (recipe.sizes != sizes) continue;
    if (closest == nullptr || recipe.precision == launch.settings.precision) closest = &recipe;
  }
  return closest;
}

std::string_view converter_for(Recipe precision) {
  switch (precision) {
    case Recipe::bf16:
      break;
    case Recipe::fp8:
      return "Float8LinearConverter";
    case Recipe::mxfp8:
      return "MXFP8LinearConverter";
    case Recipe::nvfp4:
      return "NVFP4LinearConverter";
  }
  return "no quantization converter";
}

void write_shipped_recipe(const Launch& launch, const ShippedRecipe& recipe, CommandLine& line) {
  line.add("--module", recipe.module);
  line.add("--config", recipe.config);
  if (launch.sequence_tokens > recipe.most_sequence_tokens) {
    line.cannot_express(
        "sequences beyond {} tokens: torchtitan refuses them, unless a recipe raises RoPE's "
        "max_seq_len",
        recipe.most_sequence_tokens);
  }
  if (recipe.module == "gpt_oss" && launch.layout.cp > 1) {
    line.cannot_express(
        "cp={} with this recipe's varlen attention: write one with attn_backend=\"flex\"",
        launch.layout.cp);
  }
}

}  // namespace

void write_torchtitan_recipe(const Launch& launch, CommandLine& line) {
  const ShippedRecipe* recipe = closest_recipe(launch);
  if (recipe == nullptr) {
    line.ask_for(
        "--module and --config of a recipe that builds this model, before these arguments");
  } else {
    write_shipped_recipe(launch, *recipe, line);
  }
  const Recipe precision = launch.settings.precision;
  if (precision != (recipe == nullptr ? Recipe::bf16 : recipe->precision)) {
    line.cannot_express("{} as an argument: write a recipe with {}", name_of(precision),
                        converter_for(precision));
  }
  if (precision == Recipe::fp8) line.cannot_express("per-tensor fp8 scales: they are rowwise");
  if (launch.settings.lora_rank > 0) {
    line.cannot_express("LoRA of rank {} as an argument: write a recipe with LoRAConverter",
                        launch.settings.lora_rank);
  }
  if (launch.has_experts() && launch.layout.dispatcher == Dispatcher::deepep) {
    line.cannot_express(
        R"(dispatcher=deepep as an argument: write a recipe with moe_comm_backend="deepep" or "hybridep")");
  }
  if (!launch.model.mtp_layers.empty()) {
    line.cannot_express("multi-token prediction{}",
                        launch.layout.pp > 1 || launch.layout.cp > 1
                            ? " with pp or cp: it is left out"
                            : " as an argument: write a recipe with num_mtp_layers");
  }
}

}  // namespace twinrank::simulate::emit
