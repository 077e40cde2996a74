#include "planning/step/units.h"

#include "twinrank/core/internal/memory.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;

std::int64_t norm_parameters(const Model& model) {
  return model.hidden * (model.norm_bias ? 2 : 1);
}

std::int64_t mlp_parameters(const Model& model, std::int64_t intermediate) {
  const std::int64_t widening = (model.gated ? 2 : 1) * intermediate;
  return (model.hidden * (widening + intermediate)) +
         (model.mlp_bias ? widening + model.hidden : 0);
}

/// With both of the layer's norms.
std::int64_t attention_parameters(const Model& model, const Widths& widths) {
  return (model.hidden * (widths.qkv + (widths.heads * model.head_dim))) +
         (model.qkv_bias ? widths.qkv : 0) + (model.attention_output_bias ? model.hidden : 0) +
         (model.qk_norm ? 2 * model.head_dim : 0) + (2 * norm_parameters(model));
}

}  // namespace

std::vector<std::int64_t> even_layers(std::int64_t layers, int chunks) {
  std::vector<std::int64_t> counts(chunks, layers / chunks);
  // Later stages hold fewer micro-batches at once, so they have more room.
  for (std::int64_t extra = 0; extra < layers % chunks; ++extra) ++counts[chunks - 2 - extra];
  return counts;
}

std::vector<UnitCounts> chunks_of(const Model& model, std::span<const std::int64_t> layers) {
  std::vector<UnitCounts> chunks(layers.size());
  std::size_t layer = 0;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    for (const std::size_t end = layer + layers[i]; layer < end; ++layer) {
      const bool has_experts = !model.has_experts.empty() && model.has_experts[layer];
      ++chunks[i][has_experts ? Unit::expert_layer : Unit::dense_layer];
    }
  }
  chunks.front()[Unit::embedding] = 1;
  chunks.back()[Unit::head] = 1;
  return chunks;
}

Widths::Widths(const Model& model, int tp)
    : heads(model.heads / tp),
      kv_heads(divide_up(model.kv_heads, tp)),
      qkv((heads + (2 * kv_heads)) * model.head_dim),
      intermediate(divide_up(model.intermediate, tp)),
      shared_intermediate(divide_up(model.shared_intermediate, tp)),
      vocabulary(divide_up(model.vocabulary, tp)) {}

ParameterCounts parameters_of(const Model& model, Unit unit, const Layout& layout) {
  const Widths widths(model, layout.tp);
  switch (unit) {
    case Unit::embedding:
      return {(widths.vocabulary + model.learned_positions) * model.hidden};
    case Unit::dense_layer:
      return {attention_parameters(model, widths) + mlp_parameters(model, widths.intermediate)};
    case Unit::expert_layer: {
      // A shared expert has a gate of one row.
      const std::int64_t shared =
          model.shared_intermediate == 0
              ? 0
              : mlp_parameters(model, widths.shared_intermediate) + model.hidden;
      return {attention_parameters(model, widths) + (model.experts * model.hidden) + shared,
              model.experts / layout.ep * mlp_parameters(model, model.expert_intermediate)};
    }
    case Unit::head:
      break;
  }
  // A last stage has its own copy of a tied table.
  const bool has_table = !model.tied_embeddings || layout.pp > 1;
  return {norm_parameters(model) + (has_table ? widths.vocabulary * model.hidden : 0)};
}

TokenFlops flops_of(const Model& model, Unit unit, std::int64_t sequence_tokens) {
  const auto twice = [](std::int64_t terms) { return 2 * static_cast<double>(terms); };
  if (unit == Unit::embedding) return {};
  if (unit == Unit::head) return {twice(model.hidden * model.vocabulary)};
  const bool is_dense = unit == Unit::dense_layer;
  const std::int64_t intermediate =
      is_dense ? model.intermediate
               : (model.top_k * model.expert_intermediate) + model.shared_intermediate;
  const std::int64_t outputs = (2 * (model.heads + model.kv_heads) * model.head_dim) +
                               ((model.gated ? 3 : 2) * intermediate) +
                               (is_dense ? 0 : model.experts);
  return {twice(model.hidden * outputs), twice(model.heads * model.head_dim * sequence_tokens)};
}

std::int64_t parameter_count(const Model& model) {
  const UnitCounts whole = chunks_of(model, std::array{model.layers}).front();
  std::int64_t count = 0;
  for (const Unit unit : kUnits) {
    const auto [dense, experts] = parameters_of(model, unit, {});
    count += whole[unit] * (dense + experts);
  }
  return count;
}

}  // namespace twinrank::simulate
