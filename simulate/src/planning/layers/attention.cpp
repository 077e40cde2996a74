// The projections around core attention. Tensor parallelism splits the heads.

#include "planning/layers/blocks.h"
#include "planning/layers/core_attention.h"
#include "planning/layers/linear.h"

namespace twinrank::simulate {
namespace {

using internal::QkNorm;

// Unfused, a rotation is two products, a negation, a concatenation and a sum.
void record_rotary(Recorder& recorder, double bytes) {
  const bool is_fused = recorder.framework().fuses_elementwise;
  const double traffic_bytes = (is_fused ? 2 : 10) * bytes;
  recorder.elementwise_both(traffic_bytes, traffic_bytes, is_fused ? 2 : 10);
}

void record_qk_norm(Recorder& recorder, const internal::SelfAttention& attention,
                    std::int64_t width) {
  if (attention.qk_norm == QkNorm::none) return;
  std::int64_t weights = 0;
  if (attention.qk_norm == QkNorm::per_head) weights = attention.head_dim;
  if (attention.qk_norm == QkNorm::across_heads) weights = width;
  record_norm(recorder, activation_bytes(recorder.shape().tokens(), width), weights);
}

/// A low-rank projection of latent attention: down on every rank, and a norm.
void record_latent(Recorder& recorder, std::int64_t rank, std::int64_t rope_dim, bool bias,
                   bool input_is_saved) {
  record_linear(recorder, {LinearLayer::Parallelism::replicated,
                           recorder.hidden(),
                           {rank + rope_dim},
                           bias,
                           kFromNorm,
                           input_is_saved});
  record_norm(recorder, activation_bytes(recorder.shape().own_tokens(), rank), rank);
}

void record_output_projection(Recorder& recorder, std::int64_t width, bool bias,
                              bool input_is_saved) {
  record_linear(recorder, {.parallelism = LinearLayer::Parallelism::row,
                           .inputs = width,
                           .outputs = {recorder.hidden()},
                           .bias = bias,
                           .input_is_saved = input_is_saved});
}

}  // namespace

void record_block(Recorder& recorder, const internal::SelfAttention& attention) {
  const std::int64_t tokens = recorder.shape().tokens();
  // Where tp exceeds the key-value heads, ranks hold copies.
  const CoreAttention core{recorder.split(attention.heads),
                           recorder.split(attention.kv_heads),
                           attention.head_dim,
                           attention.head_dim,
                           attention.sliding_window,
                           attention.chunk,
                           attention.dropout};
  const std::int64_t queries = core.heads * core.head_dim;
  const std::int64_t keys = core.kv_heads * core.head_dim;
  record_linear(recorder, {LinearLayer::Parallelism::column,
                           recorder.hidden(),
                           {(attention.output_gate ? 2 : 1) * queries, keys, keys},
                           attention.qkv_bias,
                           kFromNorm});
  // The backward pass joins the three gradients.
  recorder.elementwise(Pass::input_gradient, 2 * activation_bytes(tokens, queries + (2 * keys)));
  record_qk_norm(recorder, attention, queries);
  record_qk_norm(recorder, attention, keys);
  if (attention.rotary) record_rotary(recorder, activation_bytes(tokens, queries + keys));
  if (attention.sinks) recorder.add_weights(core.heads);
  record_core_attention(recorder, core);
  if (attention.output_gate) {
    const double bytes = activation_bytes(tokens, queries);
    recorder.save(bytes);
    recorder.elementwise_both(3 * bytes, 5 * bytes);
  }
  record_output_projection(recorder, queries, attention.output_bias, !attention.output_gate);
}

void record_block(Recorder& recorder, const internal::LatentAttention& attention) {
  constexpr auto kColumn = LinearLayer::Parallelism::column;
  const std::int64_t heads = recorder.split(attention.heads);
  const CoreAttention core{.heads = heads,
                           .kv_heads = heads,
                           .head_dim = attention.nope_dim + attention.rope_dim,
                           .value_dim = attention.value_dim,
                           .input_producers = modules_of(Module::mla_up_proj)};
  const bool has_query_latent = attention.q_lora_rank > 0;
  record_latent(recorder, attention.kv_lora_rank, attention.rope_dim, attention.bias, false);
  if (has_query_latent) record_latent(recorder, attention.q_lora_rank, 0, attention.bias, true);
  recorder.within(Module::mla_up_proj, [&] {
    record_linear(recorder, {.parallelism = kColumn,
                             .inputs = has_query_latent ? attention.q_lora_rank : recorder.hidden(),
                             .outputs = {heads * core.head_dim},
                             .input_is_saved = !has_query_latent});
    record_linear(
        recorder,
        {kColumn, attention.kv_lora_rank, {heads * (attention.nope_dim + attention.value_dim)}});
    // The keys are put together from each head's own part and the rotary part that all heads share.
    const std::int64_t tokens = recorder.shape().tokens();
    const double keys_and_values =
        activation_bytes(tokens, heads * (core.head_dim + core.value_dim));
    recorder.elementwise_both(2 * keys_and_values, 2 * keys_and_values);
    record_rotary(recorder, activation_bytes(tokens, heads * attention.rope_dim));
  });
  record_core_attention(recorder, core);
  record_output_projection(recorder, heads * attention.value_dim, attention.bias, true);
}

}  // namespace twinrank::simulate
