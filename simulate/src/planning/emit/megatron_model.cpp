#include "planning/emit/megatron_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

namespace twinrank::simulate::emit {
namespace {

using internal::Architecture;
using internal::Block;
using internal::find_block;
using internal::GatedDeltaNet;
using internal::LatentAttention;
using internal::Layer;
using internal::Mamba2;
using internal::Mlp;
using internal::Moe;
using internal::QkNorm;
using internal::SelfAttention;

struct PatternSymbol {
  char operator()(const SelfAttention&) const { return '*'; }
  char operator()(const LatentAttention&) const { return '+'; }
  char operator()(const Mamba2&) const { return 'M'; }
  char operator()(const GatedDeltaNet&) const { return 'G'; }
  char operator()(const Mlp&) const { return '-'; }
  char operator()(const Moe&) const { return 'E'; }
};

/// In the symbols of --hybrid-layer-pattern.
std::string symbols_of(const Layer& layer) {
  std::string symbols;
  for (const Block& block : layer) symbols += std::visit(PatternSymbol{}, block);
  return symbols;
}

/// "M-M-|M-*-/*-": a bar ends a chunk, and a slash starts a multi-token prediction module.
std::string hybrid_pattern(const Launch& launch) {
  std::vector<std::string> chunks;
  auto layer = launch.model.layers.begin();
  for (const std::int64_t count : launch.chunk_layers) {
    std::string& chunk = chunks.emplace_back();
    for (std::int64_t i = 0; i < count; ++i) chunk += symbols_of(*layer++);
  }
  for (const Layer& predictor : launch.model.mtp_layers)
    chunks.back() += "/" + symbols_of(predictor);
  return fmt::to_string(fmt::join(chunks, "|"));
}

/// The layers as Megatron-LM numbers them.
std::vector<Layer> numbered_layers(const Architecture& model) {
  if (!is_megatron_hybrid(model)) return model.layers;
  std::vector<Layer> layers;
  for (const Layer& layer : model.layers) {
    for (const Block& block : layer) layers.push_back({block});
  }
  return layers;
}

/// For each layer, 1 if it has a block of this kind that passes the test, and otherwise 0.
template <typename Kind, typename Test>
std::vector<int> layers_with(const std::vector<Layer>& layers, const Test& test) {
  std::vector<int> flags;
  flags.reserve(layers.size());
  for (const Layer& layer : layers) {
    const bool has_one = std::ranges::any_of(layer, [&](const Block& block) {
      return std::holds_alternative<Kind>(block) && test(std::get<Kind>(block));
    });
    flags.push_back(has_one ? 1 : 0);
  }
  return flags;
}

template <typename Kind>
std::vector<int> layers_with(const std::vector<Layer>& layers) {
  return layers_with<Kind>(layers, [](const Kind&) { return true; });
}

bool has_any(const std::vector<int>& flags) { return std::ranges::count(flags, 1) > 0; }

/// The Python expression that Megatron-LM evaluates to the list: "[1,0]*12" or "[0]*3+[1]*58".
std::string list_expression(std::span<const int> flags) {
  for (std::size_t period = 1; period <= flags.size() / 2; ++period) {
    if (flags.size() % period == 0 &&
        std::ranges::equal(flags.subspan(period), flags.first(flags.size() - period))) {
      return fmt::format("[{}]*{}", fmt::join(flags.first(period), ","), flags.size() / period);
    }
  }
  std::vector<std::string> runs;
  for (auto start = flags.begin(); start != flags.end();) {
    const auto end = std::find(start, flags.end(), 1 - *start);
    runs.push_back(fmt::format("[{}]*{}", *start, end - start));
    start = end;
  }
  return fmt::to_string(fmt::join(runs, "+"));
}

/// The block without what Megatron-LM can set layer by layer.
Block shared_part(Block block) {
  if (auto* attention = std::get_if<SelfAttention>(&block)) {
    attention->sliding_window = attention->chunk = 0;
    attention->rotary = true;
  }
  return block;
}

bool has_one_size_of_each_block(const Architecture& model) {
  std::array<std::optional<Block>, std::variant_size_v<Block>> first_of_kind;
  for (const auto* layers : {&model.layers, &model.mtp_layers}) {
    for (const Block& block : *layers | std::views::join) {
      std::optional<Block>& first = first_of_kind.at(block.index());
      if (first && *first != shared_part(block)) return false;
      first = shared_part(block);
    }
  }
  return true;
}

void write_layer_list(const Launch& launch, CommandLine& line) {
  const Architecture& model = launch.model;
  const bool is_hybrid = is_megatron_hybrid(model);
  if (is_hybrid) {
    line.add("--spec", "megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec");
    line.add("--hybrid-layer-pattern", hybrid_pattern(launch));
  } else {
    line.add("--num-layers", model.layers.size());
  }
  if (!has_one_size_of_each_block(model)) {
    line.cannot_express("blocks of one kind that differ: each is built like the first of its kind");
  }
  if (model.mtp_layers.empty()) return;
  line.add("--mtp-num-layers", model.mtp_layers.size());
  const std::string last = symbols_of(model.layers.back());
  if (!is_hybrid && symbols_of(model.mtp_layers.front()) != last) {
    line.cannot_express("the blocks of multi-token prediction: it copies the last layer's");
  }
}

void write_windows(const std::vector<Layer>& layers, CommandLine& line) {
  std::set<std::int64_t> windows;
  bool has_chunks = false;
  for (const Block& block : layers | std::views::join) {
    const auto* attention = std::get_if<SelfAttention>(&block);
    if (attention == nullptr) continue;
    if (attention->sliding_window > 0) windows.insert(attention->sliding_window);
    has_chunks = has_chunks || attention->chunk > 0;
  }
  if (has_chunks) line.cannot_express("chunked attention: those layers see the whole sequence");
  if (windows.empty()) return;
  if (windows.size() > 1) line.cannot_express("several sliding windows: the widest is used");
  // The window's left side does not count the query's own token.
  line.add("--window-size", fmt::format("{},0", *windows.rbegin() - 1));
  const auto windowed =
      layers_with<SelfAttention>(layers, [](const auto& each) { return each.sliding_window > 0; });
  if (windowed != layers_with<SelfAttention>(layers)) {
    line.add("--window-attn-skip-freq", list_expression(windowed));
  }
}

void write_self_attention(const SelfAttention& attention, CommandLine& line) {
  line.add("--num-attention-heads", attention.heads);
  line.add("--kv-channels", attention.head_dim);
  if (attention.kv_heads != attention.heads) {
    line.add("--group-query-attention");
    line.add("--num-query-groups", attention.kv_heads);
  }
  line.add_if(attention.qk_norm == QkNorm::per_head || attention.qk_norm == QkNorm::across_heads,
              "--qk-layernorm");
  line.add_if(attention.qk_norm == QkNorm::without_weights, "--qk-l2-norm");
  if (attention.qk_norm == QkNorm::across_heads) {
    line.cannot_express("a norm of queries and keys across heads: each head is normalised alone");
  }
  line.add_if(attention.output_gate, "--attention-output-gate");
  if (attention.sinks) line.add("--softmax-type", "learnable");
}

void write_latent_attention(const LatentAttention& attention, CommandLine& line) {
  line.add("--num-attention-heads", attention.heads);
  line.add("--multi-latent-attention");
  if (attention.q_lora_rank > 0) line.add("--q-lora-rank", attention.q_lora_rank);
  line.add("--kv-lora-rank", attention.kv_lora_rank);
  line.add("--qk-head-dim", attention.nope_dim);
  line.add("--qk-pos-emb-head-dim", attention.rope_dim);
  line.add("--v-head-dim", attention.value_dim);
  // With MLA, these are the norms of the two latent vectors.
  line.add("--qk-layernorm");
}

void write_attention(const Launch& launch, const std::vector<Layer>& layers, CommandLine& line) {
  const auto* attention = find_block<SelfAttention>(layers);
  const auto* latent = find_block<LatentAttention>(layers);
  if (latent != nullptr) {
    write_latent_attention(*latent, line);
    if (attention != nullptr) line.cannot_express("MLA beside other attention: only MLA is sized");
  } else if (attention != nullptr) {
    write_self_attention(*attention, line);
    write_windows(layers, line);
  } else {
    // Even a model without attention must have heads that tensor parallelism divides.
    line.add("--num-attention-heads", launch.layout.tp);
  }
  if (attention == nullptr || !attention->dropout) line.add("--attention-dropout", 0);
}

void write_positions(const Launch& launch, const std::vector<Layer>& layers, CommandLine& line) {
  const std::int64_t learned = launch.model.learned_positions;
  line.add("--max-position-embeddings", std::max(learned, launch.sequence_tokens));
  if (learned > 0) {
    line.add("--position-embedding-type", "learned_absolute");
    if (learned < launch.sequence_tokens) {
      line.cannot_express("sequences beyond the {} learned positions: the table is longer",
                          learned);
    }
    return;
  }
  const bool has_rope =
      find_block<LatentAttention>(layers) != nullptr ||
      has_any(layers_with<SelfAttention>(layers, [](const auto& each) { return each.rotary; }));
  line.add("--position-embedding-type", has_rope ? "rope" : "none");
  const auto without_rope =
      layers_with<SelfAttention>(layers, [](const auto& each) { return !each.rotary; });
  if (has_rope && has_any(without_rope)) line.add("--no-rope-freq", list_expression(without_rope));
}

void write_mamba(const Mamba2& mamba, CommandLine& line) {
  line.add("--mamba-num-heads", mamba.heads);
  line.add("--mamba-head-dim", mamba.head_dim);
  line.add("--mamba-num-groups", mamba.groups);
  line.add("--mamba-state-dim", mamba.state);
  if (mamba.conv_kernel != 4 || mamba.chunk != 128 || !mamba.conv_bias || mamba.bias) {
    line.cannot_express(
        "this Mamba-2 block: Megatron-LM's has chunks of 128, a convolution of width 4, and a bias "
        "only in that convolution");
  }
}

void write_delta_net(const Launch& launch, const GatedDeltaNet& net, CommandLine& line) {
  if (!is_megatron_hybrid(launch.model)) {
    line.add("--experimental-attention-variant", "gdn");
    line.add("--linear-attention-freq",
             list_expression(layers_with<GatedDeltaNet>(launch.model.layers)));
  }
  line.add("--linear-num-key-heads", net.key_heads);
  line.add("--linear-num-value-heads", net.value_heads);
  line.add("--linear-key-head-dim", net.key_dim);
  line.add("--linear-value-head-dim", net.value_dim);
  line.add("--linear-conv-kernel-dim", net.conv_kernel);
}

void write_experts(const Launch& launch, const Moe& moe, CommandLine& line) {
  line.add("--num-experts", moe.experts);
  line.add("--moe-ffn-hidden-size", moe.expert.intermediate);
  if (!is_megatron_hybrid(launch.model) && find_block<Mlp>(launch.model.layers) != nullptr) {
    line.add("--moe-layer-freq", list_expression(layers_with<Moe>(launch.model.layers)));
  }
  line.add("--moe-router-topk", moe.top_k);
  // A softmax over one chosen expert would leave the router without a gradient.
  line.add_if(moe.top_k == 1, "--moe-router-pre-softmax");
  if (moe.groups > 1) {
    line.add("--moe-router-num-groups", moe.groups);
    line.add("--moe-router-group-topk", moe.top_groups);
  }
  if (moe.shared.intermediate > 0) {
    line.add("--moe-shared-expert-intermediate-size", moe.shared.intermediate);
    line.add_if(moe.shared_gate, "--moe-shared-expert-gate");
  }
  if (moe.latent > 0) line.add("--moe-latent-size", moe.latent);
  line.ask_for("the router's score function, scaling, expert bias and load balancing");
}

void write_mlps(const Launch& launch, CommandLine& line) {
  const auto* moe = find_block<Moe>(launch.model.layers);
  const auto* mlp = find_block<Mlp>(launch.model.layers);
  if (mlp == nullptr && moe != nullptr) mlp = &moe->expert;
  if (mlp == nullptr) return;
  line.add("--ffn-hidden-size", mlp->intermediate);
  line.add_if(mlp->gated, "--swiglu");
  line.ask_for("the activation function, if it is not {}", mlp->gated ? "SwiGLU" : "GELU");
  if (moe == nullptr) return;
  write_experts(launch, *moe, line);
  if (moe->expert.gated != mlp->gated) {
    line.cannot_express("gated and ungated MLPs in one model: the experts follow the dense MLPs");
  }
}

/// One switch gives every linear layer a bias, and another gives one to the QKV projection alone.
void write_biases(const Launch& launch, CommandLine& line) {
  const std::vector<Layer>& layers = launch.model.layers;
  const auto* attention = find_block<SelfAttention>(layers);
  const auto* moe = find_block<Moe>(layers);
  std::vector<bool> biases;
  if (attention != nullptr) biases.push_back(attention->output_bias);
  if (const auto* latent = find_block<LatentAttention>(layers)) biases.push_back(latent->bias);
  if (const auto* mlp = find_block<Mlp>(layers)) biases.push_back(mlp->bias);
  if (moe != nullptr) biases.push_back(moe->expert.bias);
  const auto biased = std::count(biases.begin(), biases.end(), true);
  const bool qkv_bias = attention != nullptr && attention->qkv_bias;
  if (biased > 0 && biased == std::ssize(biases) && (qkv_bias || attention == nullptr)) {
    if (moe != nullptr && launch.layout.etp > 1) {
      line.cannot_express("etp={} for experts with biases: Megatron-LM refuses it, so pin etp=1",
                          launch.layout.etp);
    }
    return;
  }
  line.add("--disable-bias-linear");
  line.add_if(qkv_bias, "--add-qkv-bias");
  if (biased > 0) line.cannot_express("biases in only some linear layers: only QKV's are kept");
}

}  // namespace

bool is_megatron_hybrid(const Architecture& model) {
  return !std::ranges::all_of(model.layers, [](const Layer& layer) {
    const std::string symbols = symbols_of(layer);
    return symbols.size() == 2 && symbols.find_first_of("*+G") == 0 &&
           symbols.find_last_of("-E") == 1;
  });
}

void write_megatron_model(const Launch& launch, CommandLine& line) {
  const Architecture& model = launch.model;
  const std::vector<Layer> layers = numbered_layers(model);
  write_layer_list(launch, line);
  line.add("--hidden-size", model.hidden);
  line.add("--vocab-size", model.vocabulary);
  line.add_if(!model.tied_embeddings, "--untie-embeddings-and-output-weights");
  line.add("--normalization", model.norm_bias ? "LayerNorm" : "RMSNorm");
  if (model.post_norm) line.cannot_express("the norm after each block: that norm is left out");
  if (!model.residual_dropout) line.add("--hidden-dropout", 0);
  write_attention(launch, layers, line);
  write_positions(launch, layers, line);
  if (const auto* mamba = find_block<Mamba2>(layers)) write_mamba(*mamba, line);
  if (const auto* net = find_block<GatedDeltaNet>(layers)) write_delta_net(launch, *net, line);
  write_mlps(launch, line);
  write_biases(launch, line);
  line.ask_for("the model's constants, such as RoPE's base, share and scaling, and --norm-epsilon");
}

}  // namespace twinrank::simulate::emit
