#include "models/blocks.h"

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

std::int64_t read_head_dim(const ModelConfig& config) {
  if (const std::int64_t given = config.count_or("head_dim", 0); given > 0) return given;
  const std::int64_t hidden = config.size("hidden_size");
  const std::int64_t heads = config.size("num_attention_heads");
  // For most types, transformers rounds the quotient down.
  if (hidden < heads || (hidden % heads != 0 && config.flag("heads_divide_hidden"))) {
    internal::refuse(
        "{} heads do not divide a hidden size of {}; make the hidden size a multiple of the "
        "heads, or give head_dim",
        heads, hidden);
  }
  return hidden / heads;
}

internal::QkNorm read_qk_norm(const ModelConfig& config, bool rotary) {
  using enum internal::QkNorm;
  if (!config.flag_or("use_qk_norm", true)) return none;
  const std::string kind = config.text("qk_norm");
  if (kind == "per_head") return per_head;
  if (kind == "across_heads") return across_heads;
  // Llama 4 normalises only the queries and keys that it has rotated.
  return kind == "without_weights" && rotary ? without_weights : none;
}

/// Several shared experts run as one wider MLP.
std::int64_t read_shared_expert_size(const ModelConfig& config) {
  if (config.has("n_shared_experts"))
    return config.count_or("n_shared_experts", 0) * config.size("moe_intermediate_size");
  const std::int64_t size = config.count_or("shared_expert_intermediate_size", 0);
  return size > 0 ? size : config.count_or("shared_size_instead_of_0", 0);
}

}  // namespace

internal::SelfAttention read_self_attention(const ModelConfig& config, bool rotary) {
  const std::int64_t heads = config.size("num_attention_heads");
  return {.heads = heads,
          .kv_heads = config.count_or("num_key_value_heads", heads),
          .head_dim = read_head_dim(config),
          .qk_norm = read_qk_norm(config, rotary),
          .rotary = rotary,
          .qkv_bias = config.flag("bias_on_qkv"),
          .output_bias = config.flag("bias_on_output"),
          .output_gate = config.flag("output_gate"),
          .sinks = config.flag("sinks"),
          .dropout = config.is_positive("attention_dropout")};
}

internal::LatentAttention read_latent_attention(const ModelConfig& config) {
  return {.heads = config.size("num_attention_heads"),
          .q_lora_rank = config.count_or("q_lora_rank", 0),
          .kv_lora_rank = config.size("kv_lora_rank"),
          .nope_dim = config.count_or("qk_nope_head_dim", 0),
          .rope_dim = config.count_or("qk_rope_head_dim", 0),
          .value_dim = config.size("v_head_dim"),
          .bias = config.flag("attention_bias")};
}

internal::Mamba2 read_mamba2(const ModelConfig& config) {
  return {.heads = config.size("mamba_num_heads"),
          .head_dim = config.size("mamba_head_dim"),
          .groups = config.size("n_groups"),
          .state = config.size("ssm_state_size"),
          .conv_kernel = config.size("conv_kernel"),
          .chunk = config.size("chunk_size"),
          .conv_bias = config.flag("use_conv_bias"),
          .bias = config.flag("use_bias")};
}

internal::GatedDeltaNet read_gated_delta_net(const ModelConfig& config) {
  return {.key_heads = config.size("linear_num_key_heads"),
          .value_heads = config.size("linear_num_value_heads"),
          .key_dim = config.size("linear_key_head_dim"),
          .value_dim = config.size("linear_value_head_dim"),
          .conv_kernel = config.size("linear_conv_kernel_dim")};
}

internal::Mlp read_mlp(const ModelConfig& config) {
  return {.intermediate = config.has("intermediate_size") ? config.size("intermediate_size")
                                                          : 4 * config.size("hidden_size"),
          .gated = config.flag("gated"),
          .bias = config.flag("mlp_bias")};
}

internal::Moe read_moe(const ModelConfig& config) {
  const bool gated = config.flag("gated");
  internal::Moe moe{
      .experts = config.size("num_experts"),
      .top_k = config.size("num_experts_per_tok"),
      .expert = {config.size("moe_intermediate_size"), gated, config.flag("bias_on_experts")},
      .latent = config.count_or("moe_latent_size", 0),
      .router_bias = config.flag("router_bias"),
      .shared_gate = config.flag("shared_gate")};
  if (const std::int64_t size = read_shared_expert_size(config); size > 0)
    moe.shared = {size, gated, config.flag("mlp_bias")};
  if (config.has("n_group") && config.text("topk_method") != "greedy") {
    moe.groups = config.size("n_group");
    moe.top_groups = config.has("topk_group") ? config.size("topk_group") : moe.groups;
  }
  return moe;
}

}  // namespace twinrank::data
