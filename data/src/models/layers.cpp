// Decides which blocks each layer has. Most types pair attention with an MLP or experts, by rules
// that their files may override with lists. Nemotron-H spells out one block for each layer.

#include "models/layers.h"

#include <algorithm>
#include <functional>
#include <map>

#include "models/blocks.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

using internal::Block;
using internal::Layer;

constexpr std::int64_t kMostModelLayers = 4096;
constexpr std::int64_t kMostMtpDepth = 16;

void require_layers_at_most(std::int64_t most, std::int64_t count, const std::string& key) {
  if (count > most) internal::refuse("{} gives {} layers; use at most {}", key, count, most);
}

/// Checks that a list has an item for each layer. If its items are all alike, its length says
/// nothing, so that a user may change num_hidden_layers alone. An empty list counts as absent.
template <typename Item>
std::vector<Item> one_for_each_layer(std::vector<Item> items, const std::string& key,
                                     std::int64_t layers) {
  if (items.empty() || std::ssize(items) == layers) return items;
  if (std::ranges::adjacent_find(items, std::not_equal_to()) == items.end())
    return std::vector<Item>(layers, items.front());
  internal::refuse("{} has {}, but the model has {}; give one item for each layer", key,
                   internal::counted(items.size(), "item"), internal::counted(layers, "layer"));
}

/// Whether a layer is the last of a run of `interval` layers. None is if the interval is 0.
bool ends_interval(std::int64_t layer, std::int64_t interval) {
  return interval > 0 && (layer + 1) % interval == 0;
}

std::vector<bool> rotary_layers(const ModelConfig& config, std::int64_t layers) {
  // Despite its name, no_rope_layers has a 1 for each layer that is rotary. transformers lets it
  // be longer than the model.
  std::vector<std::int64_t> listed = config.counts("no_rope_layers");
  if (std::ssize(listed) > layers) listed.resize(layers);
  listed = one_for_each_layer(listed, "no_rope_layers", layers);
  const bool has_rope = config.flag("rotary") && config.count_or("learned_positions", 0) == 0;
  const std::int64_t interval = config.count_or("no_rope_layer_interval", 0);
  std::vector<bool> rotary(layers);
  for (std::int64_t i = 0; i < layers; ++i)
    rotary[i] = has_rope && (listed.empty() ? !ends_interval(i, interval) : listed[i] != 0);
  return rotary;
}

/// Whether a layer has the type's `local_attention`, if the file has no layer_types.
bool is_local_by_rule(const ModelConfig& config, std::int64_t layer, bool rotary) {
  return config.flag_or("use_sliding_window", true) &&
         config.flag_or("local_layers_are_rotary", rotary) == rotary &&
         !ends_interval(layer, config.count_or("full_attention_interval", 0)) &&
         layer >= config.count_or("first_local_layer", 0) &&
         layer < config.count_or("end_of_local_layers", kMostModelLayers);
}

/// Each layer's kind of attention, in the words of layer_types.
std::vector<std::string> attention_kinds(const ModelConfig& config,
                                         const std::vector<bool>& rotary) {
  const std::string full = "full_attention";
  const std::string local = config.has("local_attention") ? config.text("local_attention") : full;
  const std::string choices = local == full ? full : full + " or " + local;
  std::vector<std::string> kinds = config.texts("layer_types");
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    // The older names, which transformers still reads.
    if (kinds[i] == "attention") kinds[i] = full;
    if (kinds[i] == "mamba" && local == "linear_attention") kinds[i] = local;
    if (kinds[i] == full || kinds[i] == local) continue;
    internal::refuse("layer_types[{}] is {}, which is not modelled in this type of model; use {}",
                     i, internal::in_quotes(kinds[i]), choices);
  }
  if (!kinds.empty()) return one_for_each_layer(kinds, "layer_types", std::ssize(rotary));
  for (std::int64_t i = 0; i < std::ssize(rotary); ++i)
    kinds.push_back(is_local_by_rule(config, i, rotary[i]) ? local : full);
  return kinds;
}

Block attention_block(const ModelConfig& config, const std::string& kind, bool rotary) {
  if (kind == "linear_attention") return read_gated_delta_net(config);
  if (config.has("kv_lora_rank")) return read_latent_attention(config);
  internal::SelfAttention attention = read_self_attention(config, rotary);
  if (kind == "sliding_attention") attention.sliding_window = config.count_or("sliding_window", 0);
  if (kind == "chunked_attention") attention.chunk = config.count_or("attention_chunk_size", 0);
  return attention;
}

bool has_routed_experts(const ModelConfig& config) { return config.count_or("num_experts", 0) > 0; }

std::vector<bool> expert_layers(const ModelConfig& config, std::int64_t layers) {
  std::vector<bool> sparse(layers);
  if (!has_routed_experts(config)) return sparse;
  const auto set_listed = [&](const char* key, bool value) {
    for (const std::int64_t layer : config.counts(key)) {
      if (layer < layers) sparse[layer] = value;
    }
  };
  if (!config.has("moe_layers")) {
    const std::int64_t step = std::max<std::int64_t>(1, config.count_or("decoder_sparse_step", 1));
    for (std::int64_t i = config.count_or("first_k_dense_replace", 0); i < layers; ++i)
      sparse[i] = ends_interval(i, step);
  }
  set_listed("moe_layers", true);
  set_listed("mlp_only_layers", false);
  const auto kinds = one_for_each_layer(config.texts("mlp_layer_types"), "mlp_layer_types", layers);
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    if (kinds[i] != "sparse" && kinds[i] != "dense") {
      internal::refuse("mlp_layer_types[{}] is {}, which is not modelled; use dense or sparse", i,
                       internal::in_quotes(kinds[i]));
    }
    sparse[i] = kinds[i] == "sparse";
  }
  return sparse;
}

Block feed_forward_block(const ModelConfig& config, bool sparse) {
  return sparse ? Block(read_moe(config)) : Block(read_mlp(config));
}

std::vector<Layer> paired_layers(const ModelConfig& config) {
  const std::int64_t count = config.size("num_hidden_layers");
  require_layers_at_most(kMostModelLayers, count, config.key_of("num_hidden_layers"));
  const std::vector<bool> rotary = rotary_layers(config, count);
  const std::vector<std::string> kinds = attention_kinds(config, rotary);
  const std::vector<bool> sparse = expert_layers(config, count);
  std::vector<Layer> layers(count);
  for (std::int64_t i = 0; i < count; ++i) {
    layers[i] = {attention_block(config, kinds[i], rotary[i]),
                 feed_forward_block(config, sparse[i])};
  }
  return layers;
}

/// The letters of a pattern such as "M*E-", from the list of names if the file has one.
std::string block_letters(const ModelConfig& config, const std::string& list,
                          const std::string& pattern) {
  static const std::map<std::string, char> kLetters = {
      {"mamba", 'M'},     {"linear_attention", 'M'},
      {"attention", '*'}, {"full_attention", '*'},
      {"moe", 'E'},       {"mlp", '-'}};
  const std::string key = config.key_of(config.has(list) ? list : pattern);
  std::string letters = config.has(list) ? "" : config.text(pattern);
  for (const std::string& name : config.texts(list)) {
    if (!kLetters.contains(name)) {
      internal::refuse("{}[{}] is {}, which is not modelled; use mamba, attention, moe or mlp", key,
                       letters.size(), internal::in_quotes(name));
    }
    letters += kLetters.at(name);
  }
  if (letters.empty()) internal::refuse("{} is empty; give at least one layer", key);
  if (const std::size_t at = letters.find_first_not_of("M*E-"); at != std::string::npos) {
    internal::refuse(
        "character {} of {} is not a layer: {}; use M (Mamba-2), * (attention), E (experts) or - "
        "(MLP)",
        at + 1, key, internal::in_quotes(letters.substr(at)));
  }
  require_layers_at_most(kMostModelLayers, std::ssize(letters), key);
  return letters;
}

std::vector<Block> spelled_blocks(const ModelConfig& config, const std::string& key_prefix) {
  std::vector<Block> blocks;
  for (const char letter : block_letters(config, key_prefix + "layers_block_type",
                                         key_prefix + "hybrid_override_pattern")) {
    if (letter == 'M') {
      blocks.emplace_back(read_mamba2(config));
    } else if (letter == '*') {
      blocks.emplace_back(read_self_attention(config, config.flag("rotary")));
    } else {
      blocks.push_back(feed_forward_block(config, letter == 'E'));
    }
  }
  return blocks;
}

std::vector<Layer> mtp_layers_of(const ModelConfig& config) {
  const std::int64_t depth = config.count_or("num_nextn_predict_layers", 0);
  require_layers_at_most(kMostMtpDepth, depth, config.key_of("num_nextn_predict_layers"));
  if (depth == 0) return {};
  const Layer layer = config.has("mtp_hybrid_override_pattern")
                          ? spelled_blocks(config, "mtp_")
                          : Layer{attention_block(config, "full_attention",
                                                  config.count_or("learned_positions", 0) == 0),
                                  feed_forward_block(config, has_routed_experts(config))};
  std::vector<Layer> layers(depth, layer);
  return layers;
}

}  // namespace

internal::Architecture read_architecture(const ModelConfig& config) {
  internal::Architecture architecture{.hidden = config.size("hidden_size"),
                                      .vocabulary = config.size("vocab_size"),
                                      .learned_positions = config.count_or("learned_positions", 0),
                                      .tied_embeddings = config.flag("tie_word_embeddings"),
                                      .norm_bias = config.flag("norm_bias"),
                                      .post_norm = config.flag("post_norm"),
                                      .residual_dropout = config.is_positive("resid_pdrop")};
  if (config.has("hybrid_override_pattern")) {
    for (const Block& block : spelled_blocks(config, "")) architecture.layers.push_back({block});
  } else {
    architecture.layers = paired_layers(config);
  }
  architecture.mtp_layers = mtp_layers_of(config);
  return architecture;
}

}  // namespace twinrank::data
