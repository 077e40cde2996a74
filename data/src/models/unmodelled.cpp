#include "models/unmodelled.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <regex>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

struct KeyMeaning {
  const char* key;
  const char* words;
};

constexpr auto kUnmodelledLayers = std::to_array<KeyMeaning>({
    {"compress_ratios", "compressed attention"},
    {"compress_rates", "compressed attention"},
    {"index_topk", "sparse attention with an indexer"},
    {"hc_mult", "hyper-connections"},
    {"num_hash_layers", "hash routing"},
    {"o_lora_rank", "a low-rank output projection"},
    {"zero_expert_num", "zero-computation experts"},
    {"linear_attn_config", "Kimi delta attention"},
    {"conv_L_cache", "short convolution layers"},
    {"state_size", "state-space layers other than Nemotron-H's"},
    {"mamba_d_state", "state-space layers other than Nemotron-H's"},
    {"hidden_size_per_layer_input", "per-layer embeddings"},
    {"num_kv_shared_layers", "keys and values shared between layers"},
    {"per_layer_config", "sizes that differ between layers"},
    {"cross_attention_layers", "cross-attention"},
    {"add_cross_attention", "an encoder"},
    {"is_encoder_decoder", "an encoder"},
    {"num_decoder_layers", "an encoder"},
    {"encoder_layers", "an encoder"},
});

/// Layers that only some types have.
constexpr auto kLayersOfSomeTypes = std::to_array<KeyMeaning>({
    {"kv_lora_rank", "latent attention"},
    {"n_routed_experts", "DeepSeek's experts"},
    {"linear_num_key_heads", "linear attention"},
    {"ssm_state_size", "Mamba-2 layers"},
    {"attention_chunk_size", "chunked attention"},
});

/// Settings that the plan leaves out if they are switched on.
constexpr auto kUnpricedSettings = std::to_array<KeyMeaning>({
    {"attn_logit_softcapping", "Attention is priced without the soft cap."},
    {"final_logit_softcapping", "The loss is priced without the soft cap."},
    {"clip_qkv", "Attention is priced without the clipping."},
    {"use_bidirectional_attention", "Attention is priced as causal."},
    {"reorder_and_upcast_attn", "Unfused attention scores are priced in 16 bits."},
});

bool is_switched_on(const nlohmann::json& value) {
  if (value.is_boolean()) return value.get<bool>();
  return value.is_number() ? value.get<double>() != 0 : !value.empty();
}

bool is_switched_on(const nlohmann::json& file, const char* key) {
  return file.contains(key) && is_switched_on(file.at(key));
}

bool gives_key(const nlohmann::json& file, const std::string& key) {
  return file.contains(key) && !file.at(key).is_null();
}

/// Whether a key needs no warning in any type of model.
bool needs_no_warning(const std::string& key) {
  static const std::regex kKeys(
      // Keys that other functions report.
      "model_type|architectures|(quantization|vision|audio)_config|add_cross_attention|"
      "is_encoder_decoder|"
      // Bookkeeping, tokens and initialisation.
      "_.*|transformers(.js)?_.*|unsloth_.*|is_llama_config|auto_map|for_llm_compressor|"
      "(torch_)?dtype|.*_token_(id|index)|n_special|predict_special_tokens|id2label|label2id|"
      "initializer_range|rescale_prenorm_residual|task_specific_params|summary_.*|"
      // Inference, and choices that belong to the run.
      "use_cache|cache_implementation|num_logits_to_keep|mamba_ssm(_cache)?_dtype|return_dict|"
      "output_(past|attentions|hidden_states|router_logits)|chunk_size_feed_forward|"
      "pretraining_tp|ep_size|gradient_checkpointing|use_mamba_kernels|moe_shared_expert_overlap|"
      // Constants in element-wise work, which costs the same whatever they are.
      "(.*_)?norm_eps(ilon)?|(hidden|mlp_hidden|mamba_hidden)_act(ivation)?|activation_function|"
      "swiglu_(limit|alpha)|scale_attn_.*|query_pre_attn_scalar|attn_(scale|temperature_tuning)|"
      "floor_scale|(embedding|residual|attention)_multiplier|logits_scaling|embd_pdrop|"
      "time_step_.*|mamba_dt_.*|"
      // Positions.
      "rope_.*|use_mrope|partial_rotary_factor|original_max_position_embeddings|"
      "initial_context_length|n_ctx|max_window_layers|"
      // How the router scores experts.
      "router_(aux_loss_coef|jitter_noise)|norm_topk_prob|routed_scaling_factor|scoring_func|"
      "topk_method|aux_loss_alpha|seq_aux");
  // std::regex recurses on each character, so a very long key would overflow the stack.
  constexpr std::size_t kMaxKeyLength = 64;
  return key.size() <= kMaxKeyLength && std::regex_match(key, kKeys);
}

/// Whether transformers ignores a key, although its value differs from what the plan assumes.
bool is_overruled(const ModelConfig& config, const std::string& key) {
  const nlohmann::json& entry = config.entry();
  const bool is_read = entry.at("defaults").contains(key);
  nlohmann::json assumed = entry.at(is_read ? "switches" : "ignored").value(key, nlohmann::json());
  if (assumed.is_string()) {
    // Such a switch only renames the key.
    if (is_read) return false;
    assumed = config.value(assumed.get<std::string>().substr(1));
  }
  return !assumed.is_null() && assumed != config.file().at(key);
}

void note_unread_keys(const ModelConfig& config, std::vector<std::string>& notes) {
  const nlohmann::json& entry = config.entry();
  std::vector<std::string> unknown;
  for (const auto& [key, value] : config.file().items()) {
    if (value.is_null() || needs_no_warning(key)) continue;
    if (entry.at("aliases").contains(key)) {
      const auto target = entry.at("aliases").at(key).get<std::string>();
      if (gives_key(config.file(), target) && config.file().at(target) != value)
        notes.push_back(fmt::format("{0} and {1} disagree. The plan follows {0}.", key, target));
    } else if (!entry.at("defaults").contains(key) && !entry.at("ignored").contains(key)) {
      unknown.push_back(internal::in_quotes(key));
    } else if (is_overruled(config, key)) {
      notes.push_back(fmt::format(
          "transformers ignores {} in a model of this type, and so does the plan.", key));
    }
  }
  if (unknown.empty()) return;
  notes.push_back(fmt::format(
      "These keys of the model's config.json are unknown, so the plan leaves them out: {}.",
      fmt::join(unknown, ", ")));
}

/// A size that is null is more likely a mistake than a request for the default.
void note_null_sizes(const ModelConfig& config, std::vector<std::string>& notes) {
  for (const auto& [key, usual] : config.entry().at("defaults").items()) {
    const bool is_null = config.file().contains(key) && config.file().at(key).is_null();
    if (is_null && usual.is_number() && is_switched_on(usual) && config.value(key) == usual)
      notes.push_back(fmt::format("{} is null, so the plan assumes {}.", key, usual.dump()));
  }
}

void note_other_heads(const nlohmann::json& file, bool is_wrapper,
                      std::vector<std::string>& notes) {
  if (!gives_key(file, "architectures")) return;
  const nlohmann::json& classes = file.at("architectures");
  if (!classes.is_array()) refuse_config_value("architectures", classes, "a list");
  for (const auto& item : classes) {
    const std::string name = item.is_string() ? item.get<std::string>() : item.dump();
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (has("CausalLM") || has("LMHead") || (is_wrapper && has("ConditionalGeneration"))) continue;
    notes.push_back(
        fmt::format("The head of {} is not modelled. The plan assumes a language-model head.",
                    internal::in_quotes(name)));
  }
}

}  // namespace

void refuse_unmodelled_layers(const nlohmann::json& file) {
  std::vector<std::string> features;
  for (const auto& [key, feature] : kUnmodelledLayers) {
    if (is_switched_on(file, key)) features.push_back(fmt::format("{} ({})", feature, key));
  }
  if (features.empty()) return;
  internal::refuse(
      "twinrank does not model what this file has: {}; plan another model, such as one from "
      "`twinrank list`",
      fmt::join(features, ", "));
}

void refuse_foreign_layers(const ModelConfig& config) {
  for (const auto& [key, feature] : kLayersOfSomeTypes) {
    if (!is_switched_on(config.file(), key) || config.entry().at("defaults").contains(key))
      continue;
    internal::refuse(
        "{} asks for {}, which a model of type {} does not have; remove the key, or give the "
        "config.json as it is published",
        key, feature, config.entry().at("name").get<std::string>());
  }
}

std::vector<std::string> notes_on_file(const nlohmann::json& file, bool is_wrapper) {
  std::vector<std::string> notes;
  const bool has_audio = gives_key(file, "audio_config");
  // A wrapper without either key has the default vision tower of its type.
  if (gives_key(file, "vision_config") || (is_wrapper && !has_audio))
    notes.emplace_back("The vision tower is left out. The plan is for the language model alone.");
  if (has_audio)
    notes.emplace_back("The audio tower is left out. The plan is for the language model alone.");
  note_other_heads(file, is_wrapper, notes);
  if (gives_key(file, "quantization_config") ||
      (is_wrapper && file.contains("text_config") &&
       gives_key(file.at("text_config"), "quantization_config"))) {
    notes.emplace_back(
        "The model's quantization_config is not modelled. The plan trains in the precision that "
        "you choose.");
  }
  return notes;
}

std::vector<std::string> notes_on_language_model(const ModelConfig& config, std::int64_t layers) {
  std::vector<std::string> notes;
  for (const auto& [key, instead] : kUnpricedSettings) {
    if (is_switched_on(config.value(key)))
      notes.push_back(fmt::format("{} is not modelled. {}", key, instead));
  }
  if (config.has("kv_lora_rank") && config.is_positive("attention_dropout"))
    notes.emplace_back("attention_dropout is not modelled in latent attention.");
  if (const std::int64_t stated = config.count_or("num_hidden_layers", layers); stated != layers) {
    notes.push_back(fmt::format(
        "num_hidden_layers is {}, but the pattern of layers has {}. The plan follows the pattern.",
        stated, layers));
  }
  note_null_sizes(config, notes);
  note_unread_keys(config, notes);
  return notes;
}

}  // namespace twinrank::data
