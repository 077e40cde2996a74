// Turns a config.json into a Model. The keys' meanings, and the defaults for absent keys, follow
// the configuration classes of Hugging Face's transformers.

#include "models/model_types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <regex>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

using internal::in_quotes;
using internal::refuse;

constexpr std::array kModelTypes = {"gpt2",  "llama",     "mistral", "mixtral",
                                    "qwen2", "qwen2_moe", "qwen3",   "qwen3_moe"};

/// Keys that reveal an architecture that `Model` cannot describe, each with the feature that it
/// implies.
constexpr std::array<std::pair<const char*, const char*>, 12> kUnsupportedKeys = {{
    {"kv_lora_rank", "latent attention"},
    {"n_routed_experts", "DeepSeek's experts"},
    {"num_nextn_predict_layers", "multi-token prediction"},
    {"vision_config", "a vision encoder"},
    {"audio_config", "an audio encoder"},
    {"text_config", "a language model inside another"},
    {"num_decoder_layers", "an encoder"},
    {"encoder_layers", "an encoder"},
    {"state_size", "state-space layers"},
    {"mamba_d_state", "state-space layers"},
    {"linear_num_key_heads", "linear attention"},
    {"attention_chunk_size", "chunked attention"},
}};

/// Whether a key is known to affect neither the time nor the memory of training.
bool is_irrelevant_to_cost(const std::string& key) {
  static const std::regex kIrrelevantKeys(
      "_.*|transformers(.js)?_.*|unsloth_.*|is_llama_config|(torch_)?dtype|use_cache|"
      ".*_token_id|initializer_range|.*_norm_eps(ilon)?|rope_.*|use_mrope|hidden_act|"
      "activation_function|pretraining_tp|max_window_layers|n_ctx|summary_.*|"
      "task_specific_params|scale_attn_.*|embd_pdrop|output_router_logits|"
      "router_(aux_loss_coef|jitter_noise)|norm_topk_prob|id2label|label2id|"
      "gradient_checkpointing|n_special|predict_special_tokens|output_past");
  // std::regex recurses on each character, so a very long key would overflow the stack.
  constexpr std::size_t kMaxKeyLength = 64;
  return key.size() <= kMaxKeyLength && std::regex_match(key, kIrrelevantKeys);
}

/// Unsupported features are checked before `model_type`, because naming the feature is the more
/// useful message.
std::string model_type_of(ModelConfig& config) {
  std::vector<std::string> unsupported_features;
  for (const auto& [key, feature] : kUnsupportedKeys) {
    if (config.has(key)) unsupported_features.push_back(fmt::format("{} ({})", feature, key));
  }
  for (const char* key : {"add_cross_attention", "is_encoder_decoder"}) {
    if (config.flag_or(key, false))
      unsupported_features.push_back(fmt::format("an encoder ({})", key));
  }
  if (!unsupported_features.empty()) {
    refuse("the model has {}, which twinrank does not support; plan a model of one of the types {}",
           fmt::join(unsupported_features, " and "), fmt::join(kModelTypes, ", "));
  }
  std::string type = config.text_or("model_type", "");
  if (type.empty()) refuse("model_type is missing; give one of {}", fmt::join(kModelTypes, ", "));
  if (std::ranges::count(kModelTypes, type) == 0) {
    refuse(
        "model_type is {}, whose layers twinrank does not know; if the layers match {}, set "
        "model_type to that",
        in_quotes(type), fmt::join(kModelTypes, " or "));
  }
  return type;
}

void read_gpt2(ModelConfig& config, Model& model) {
  // GPT-2's configuration accepts both its own key and the name that other models use.
  const auto either = [&](const char* key, const char* other) {
    return config.has(other) && !config.has(key) ? other : key;
  };
  model.layers = config.count(either("n_layer", "num_hidden_layers"));
  model.hidden = config.count(either("n_embd", "hidden_size"));
  model.heads = model.kv_heads = config.count(either("n_head", "num_attention_heads"));
  model.intermediate = config.count_or("n_inner", 4 * model.hidden);
  model.learned_positions = model.published_context_tokens =
      config.count_or(either("n_positions", "max_position_embeddings"), 1024);
  model.vocabulary = config.count_or("vocab_size", 50'257);
  model.gated = false;
  model.tied_embeddings = config.flag_or("tie_word_embeddings", true);
  model.norm_bias = model.qkv_bias = model.attention_output_bias = model.mlp_bias = true;
  model.attention_dropout = config.number_or("attn_pdrop", 0.1) > 0;
  model.residual_dropout = config.number_or("resid_pdrop", 0.1) > 0;
  if (config.flag_or("reorder_and_upcast_attn", false)) {
    model.unmodelled.emplace_back(
        "reorder_and_upcast_attn is not modelled. Unfused attention scores are priced in 16 bits.");
  }
}

/// The window in tokens, or 0 for full attention. Mistral's default is 4,096 unless the key is
/// null. Qwen's files always give a size, which applies only if it is switched on.
std::int64_t sliding_window_of(ModelConfig& config, const std::string& type) {
  const bool has_default_window = type == "mistral" && !config.is_null("sliding_window");
  const std::int64_t tokens = config.count_or("sliding_window", has_default_window ? 4096 : 0);
  bool is_used = config.flag_or("use_sliding_window", !type.starts_with("qwen"));
  for (const std::string& kind : config.list("layer_types")) {
    if (kind == "\"sliding_attention\"") {
      is_used = true;
    } else if (kind != "\"full_attention\"") {
      refuse("layer_types has {}, which twinrank cannot model; plan a model with full attention",
             in_quotes(kind));
    }
  }
  return is_used ? tokens : 0;
}

void read_llama_like(ModelConfig& config, const std::string& type, Model& model) {
  model.layers = config.count("num_hidden_layers");
  model.hidden = config.count("hidden_size");
  model.heads = config.count("num_attention_heads");
  // Mistral and Mixtral default to 8 KV heads. For them, as for the rest, null means no GQA.
  const bool has_default_gqa =
      (type == "mistral" || type == "mixtral") && !config.is_null("num_key_value_heads");
  model.kv_heads = config.count_or("num_key_value_heads", has_default_gqa ? 8 : model.heads);
  model.head_dim = config.count_or("head_dim", type == "qwen3" ? 128 : 0);
  model.intermediate = config.count("intermediate_size");
  model.vocabulary = config.count("vocab_size");
  model.published_context_tokens = config.count_or("max_position_embeddings", 0);
  model.sliding_window_tokens = sliding_window_of(config, type);
  model.tied_embeddings = config.flag_or("tie_word_embeddings", false);
  model.qk_norm = type.starts_with("qwen3");
  model.attention_output_bias = config.flag_or("attention_bias", false);
  model.qkv_bias =
      type.starts_with("qwen2") ? config.flag_or("qkv_bias", true) : model.attention_output_bias;
  model.mlp_bias = config.flag_or("mlp_bias", false);
  model.attention_dropout = config.number_or("attention_dropout", 0) > 0;
}

void read_experts(ModelConfig& config, const std::string& type, Model& model) {
  // This only bounds the loop below. The planner's own limit on layers is far lower.
  constexpr std::int64_t kMaxListedLayers = 1 << 16;
  const bool is_mixtral = type == "mixtral";
  model.experts = config.count(config.has("num_local_experts") || is_mixtral ? "num_local_experts"
                                                                             : "num_experts");
  model.top_k = config.count("num_experts_per_tok");
  model.expert_intermediate =
      is_mixtral ? model.intermediate : config.count("moe_intermediate_size");
  if (type == "qwen2_moe")
    model.shared_intermediate = config.count_or("shared_expert_intermediate_size", 5632);
  // In Qwen's MoE models, every `decoder_sparse_step`-th layer has experts, unless
  // `mlp_only_layers` lists that layer.
  const std::int64_t step = std::max<std::int64_t>(1, config.count_or("decoder_sparse_step", 1));
  const std::set<std::int64_t> dense = config.counts("mlp_only_layers");
  for (std::int64_t layer = 0; layer < std::min(model.layers, kMaxListedLayers); ++layer) {
    model.has_experts.push_back((layer + 1) % step == 0 && !dense.contains(layer));
  }
}

/// Adds a warning for everything in the file that may affect training but that `Model` does not
/// hold.
void note_unmodelled_keys(ModelConfig& config, Model& model) {
  for (const std::string& kind : config.list("architectures")) {
    if (kind.find("CausalLM") != std::string::npos || kind.find("LMHead") != std::string::npos)
      continue;
    model.unmodelled.push_back(
        fmt::format("The head of {} is not modelled. The plan assumes a language-model head.",
                    in_quotes(kind)));
  }
  std::vector<std::string> unknown;
  for (const std::string& key : config.unread_keys()) {
    if (key == "quantization_config") {
      model.unmodelled.emplace_back(
          "The model's quantization_config is not modelled. The plan assumes 16-bit weights.");
    } else if (!is_irrelevant_to_cost(key)) {
      unknown.push_back(in_quotes(key));
    }
  }
  if (unknown.empty()) return;
  model.unmodelled.push_back(fmt::format(
      "These keys of the model's config.json are unknown, so the plan leaves them out: {}.",
      fmt::join(unknown, ", ")));
}

}  // namespace

Model model_from(ModelConfig config, const std::string& name) {
  Model model{.name = name};
  const std::string type = model_type_of(config);
  if (type == "gpt2") {
    read_gpt2(config, model);
  } else {
    read_llama_like(config, type, model);
  }
  if (type == "mixtral" || type.ends_with("_moe")) read_experts(config, type, model);
  // A head_dim of 0 means that the file gives none, so the heads split the hidden size evenly.
  if (model.head_dim == 0) {
    if (model.hidden % model.heads != 0) {
      refuse(
          "{} heads do not divide a hidden size of {}; make the hidden size a multiple of the "
          "heads, or give head_dim",
          model.heads, model.hidden);
    }
    model.head_dim = model.hidden / model.heads;
  }
  // This comes last, because it warns about the keys that nothing above has read.
  note_unmodelled_keys(config, model);
  return model;
}

}  // namespace twinrank::data
