// Converts between a Model's public fields and its list of layers.

#include "twinrank/core/internal/architecture.h"

#include <algorithm>

namespace twinrank::internal {
namespace {

SelfAttention attention_from_fields(const Model& model) {
  return {.heads = model.heads,
          .kv_heads = model.kv_heads,
          .head_dim = model.head_dim,
          .sliding_window = model.sliding_window_tokens,
          .qk_norm = model.qk_norm ? QkNorm::per_head : QkNorm::none,
          .rotary = model.learned_positions == 0,
          .qkv_bias = model.qkv_bias,
          .output_bias = model.attention_output_bias,
          .dropout = model.attention_dropout};
}

Moe moe_from_fields(const Model& model) {
  Moe moe{.experts = model.experts,
          .top_k = model.top_k,
          .expert = {model.expert_intermediate, model.gated, model.mlp_bias}};
  if (model.shared_intermediate > 0) {
    moe.shared = {model.shared_intermediate, model.gated, model.mlp_bias};
    moe.shared_gate = true;
  }
  return moe;
}

void summarise_attention(const std::vector<Layer>& layers, Model& model) {
  // A model without attention still needs valid fields.
  model.heads = model.kv_heads = model.head_dim = 1;
  if (const auto* latent = find_block<LatentAttention>(layers)) {
    model.heads = model.kv_heads = latent->heads;
    model.head_dim = latent->nope_dim + latent->rope_dim;
  }
  if (const auto* attention = find_block<SelfAttention>(layers)) {
    model.heads = attention->heads;
    model.kv_heads = attention->kv_heads;
    model.head_dim = attention->head_dim;
    model.qk_norm = attention->qk_norm != QkNorm::none;
    model.qkv_bias = attention->qkv_bias;
    model.attention_output_bias = attention->output_bias;
    model.attention_dropout = attention->dropout;
  }
  for (const Layer& layer : layers) {
    const auto* attention = std::get_if<SelfAttention>(&layer.front());
    if (attention != nullptr && attention->sliding_window > 0)
      model.sliding_window_tokens = attention->sliding_window;
  }
}

void summarise_mlps(const std::vector<Layer>& layers, Model& model) {
  const auto* moe = find_block<Moe>(layers);
  const auto* dense = find_block<Mlp>(layers);
  Mlp mlp{.intermediate = 1};
  if (moe != nullptr) mlp = moe->expert;
  if (dense != nullptr) mlp = *dense;
  model.intermediate = mlp.intermediate;
  model.gated = mlp.gated;
  model.mlp_bias = mlp.bias;
  if (moe == nullptr) return;
  model.experts = moe->experts;
  model.top_k = moe->top_k;
  model.expert_intermediate = moe->expert.intermediate;
  model.shared_intermediate = moe->shared.intermediate;
  for (const Layer& layer : layers) {
    model.has_experts.push_back(std::ranges::any_of(
        layer, [](const Block& block) { return std::holds_alternative<Moe>(block); }));
  }
}

}  // namespace

Architecture architecture_from_fields(const Model& model) {
  Architecture architecture{.hidden = model.hidden,
                            .vocabulary = model.vocabulary,
                            .learned_positions = model.learned_positions,
                            .tied_embeddings = model.tied_embeddings,
                            .norm_bias = model.norm_bias,
                            .residual_dropout = model.residual_dropout};
  for (std::int64_t i = 0; i < model.layers; ++i) {
    Layer& layer = architecture.layers.emplace_back(Layer{attention_from_fields(model)});
    if (i < std::ssize(model.has_experts) && model.has_experts[i]) {
      layer.emplace_back(moe_from_fields(model));
    } else {
      layer.emplace_back(Mlp{model.intermediate, model.gated, model.mlp_bias});
    }
  }
  return architecture;
}

Model model_of(const Architecture& architecture) {
  Model model{.layers = std::ssize(architecture.layers),
              .hidden = architecture.hidden,
              .vocabulary = architecture.vocabulary,
              .learned_positions = architecture.learned_positions,
              .tied_embeddings = architecture.tied_embeddings,
              .norm_bias = architecture.norm_bias,
              .residual_dropout = architecture.residual_dropout};
  summarise_attention(architecture.layers, model);
  summarise_mlps(architecture.layers, model);
  if (architecture_from_fields(model) != architecture)
    model.extension = std::make_shared<const Architecture>(architecture);
  return model;
}

bool fields_override_layers(const Model& model) {
  return model.extension &&
         architecture_from_fields(model) != architecture_from_fields(model_of(*model.extension));
}

Architecture architecture_of(const Model& model) {
  return model.extension && !fields_override_layers(model) ? *model.extension
                                                           : architecture_from_fields(model);
}

}  // namespace twinrank::internal
