// The record of each built-in algorithm: its float64 reference, its generator of test problems, and
// the role and token axis of each output. docs/algorithms.md gives the outputs' shapes.

#include <algorithm>
#include <utility>

#include "catalogue/generators/generators.h"
#include "catalogue/hints/attention.h"
#include "catalogue/hints/moe.h"
#include "catalogue/hints/scales.h"
#include "catalogue/record.h"
#include "catalogue/references/references.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

using Holds = TokenAxis::Holds;
using Role = OutputRecord::Role;
using TokenAxisRule = decltype(OutputRecord::token_axis);

/// Turns a reference for one data-parallel replica into a reference for the whole world.
auto per_group(references::GroupReference reference) {
  return std::bind_front(references::for_each_group, reference);
}

TokenAxisRule fixed_axis(std::int64_t axis, Holds holds) {
  return [=](const Problem&) { return TokenAxis{axis, holds}; };
}

/// The token axis is the value of a parameter.
TokenAxisRule axis_parameter(const char* parameter, Holds holds) {
  return [=](const Problem& problem) {
    return TokenAxis{problem.parameters.integer(parameter), holds};
  };
}

/// Ring attention's `layout` parameter decides which tokens a rank holds.
TokenAxisRule ring_axis(std::int64_t axis) {
  return [=](const Problem& problem) {
    const bool is_zigzag = problem.parameters.text("layout") == "zigzag";
    return TokenAxis{axis, is_zigzag ? Holds::zigzag_shard : Holds::contiguous_shard};
  };
}

/// Axis 0 of a [batch_size * seq, ...] tensor is a single sequence only if the batch size is 1.
TokenAxisRule flattened_axis(Holds holds) {
  return [=](const Problem& problem) -> std::optional<TokenAxis> {
    if (problem.parameters.integer("batch_size") != 1) return std::nullopt;
    return TokenAxis{0, holds};
  };
}

/// PyTorch's attention puts heads before tokens, and a dump in that order often has a valid shape.
std::string attention_axis_order(const Arrays& inputs) {
  return fmt::format("q {} as [batch, tokens, heads, head_dim]", inputs.at("q").shape());
}

AlgorithmRecord ring_attention_forward_record() {
  return {.name = "ring-attention-forward",
          .reference = per_group(references::ring_attention_forward),
          .generate = generators::ring_attention_forward,
          .outputs = {{"out", Role::activation, ring_axis(1)},
                      {"softmax_lse", Role::activation, ring_axis(2)},
                      {"grad_q", Role::activation_gradient, ring_axis(1)},
                      {"grad_k", Role::activation_gradient, ring_axis(1)},
                      {"grad_v", Role::activation_gradient, ring_axis(1)},
                      {"grad_sinks", Role::weight_gradient_share}},
          .optional_rounding = {Rounding::Place::merges, Rounding::Place::scores},
          .convention = attention_axis_order,
          .alternatives = hints::attention_alternatives(/*is_ring=*/true),
          .samples_rows = true};
}

AlgorithmRecord ring_attention_backward_record() {
  return {.name = "ring-attention-backward",
          .reference = references::ring_attention_backward,
          .generate = generators::ring_attention_backward,
          .outputs = {{"dq", Role::activation_gradient, ring_axis(1)},
                      {"dk", Role::activation_gradient, ring_axis(1)},
                      {"dv", Role::activation_gradient, ring_axis(1)},
                      {"grad_sinks", Role::weight_gradient_share}},
          .optional_rounding = {Rounding::Place::merges, Rounding::Place::scores},
          .convention = attention_axis_order,
          .alternatives = hints::attention_alternatives(/*is_ring=*/true),
          .samples_rows = true};
}

AlgorithmRecord ulysses_attention_record() {
  const TokenAxisRule tokens = fixed_axis(1, Holds::contiguous_shard);
  return {.name = "ulysses-attention",
          .reference = per_group(references::ulysses_attention),
          .generate = generators::ulysses_attention,
          .outputs = {{"out", Role::activation, tokens},
                      {"grad_q", Role::activation_gradient, tokens},
                      {"grad_k", Role::activation_gradient, tokens},
                      {"grad_v", Role::activation_gradient, tokens},
                      {"grad_sinks", Role::weight_gradient_share}},
          .optional_rounding = {Rounding::Place::scores},
          .convention = attention_axis_order,
          .alternatives = hints::attention_alternatives(/*is_ring=*/false),
          .samples_rows = true};
}

/// The gradient has the shape of hidden_states, [..., H], which may be a single token's vector.
std::optional<TokenAxis> moe_gradient_axis(const Problem& problem) {
  const bool has_token_axis = std::ranges::any_of(problem.inputs, [](const Arrays& inputs) {
    return inputs.at("hidden_states").shape().axes() >= 2;
  });
  if (!has_token_axis) return std::nullopt;
  return TokenAxis{-2, Holds::independent_tokens};
}

OutputRecord summed_over_group(const char* name) {
  return {.name = name, .role = Role::weight_gradient, .sums_over_group = true};
}

AlgorithmRecord moe_record() {
  return {.name = "moe",
          .reference = per_group(references::moe),
          .generate = generators::moe,
          .outputs = {{"out", Role::activation, fixed_axis(-2, Holds::independent_tokens)},
                      {"grad_hidden_states", Role::activation_gradient, moe_gradient_axis},
                      {"grad_gate_weight", Role::weight_gradient},
                      {"grad_gate_bias", Role::weight_gradient},
                      summed_over_group("grad_gate_proj_weight"),
                      summed_over_group("grad_gate_proj_bias"),
                      summed_over_group("grad_up_proj_weight"),
                      summed_over_group("grad_up_proj_bias"),
                      summed_over_group("grad_down_proj_weight"),
                      summed_over_group("grad_down_proj_bias"),
                      {"grad_shared_gate_proj_weight", Role::weight_gradient},
                      {"grad_shared_up_proj_weight", Role::weight_gradient},
                      {"grad_shared_down_proj_weight", Role::weight_gradient}},
          .explain = hints::explain_moe};
}

AlgorithmRecord jagged_all_to_all_record() {
  return {.name = "jagged-all-to-all",
          .reference = per_group(references::jagged_all_to_all),
          .generate = generators::jagged_all_to_all,
          .outputs = {{"lengths", Role::jagged_data},
                      {"values", Role::jagged_data},
                      {"weights", Role::jagged_data},
                      {"stride", Role::metadata},
                      {"stride_per_rank", Role::metadata},
                      {"stride_per_key_per_rank", Role::metadata}}};
}

/// The outputs of a layer with a weight and a bias, whose x is a [batch, tokens, ...] shard.
std::vector<OutputRecord> layer_outputs(Holds y_holds) {
  const bool sees_every_token = y_holds == Holds::gathered_sequence;
  return {
      {"y", Role::activation, fixed_axis(1, y_holds)},
      {"grad_x", Role::activation_gradient, fixed_axis(1, Holds::contiguous_shard)},
      {.name = "grad_weight", .role = Role::weight_gradient, .sums_over_group = sees_every_token},
      {.name = "grad_bias", .role = Role::weight_gradient, .sums_over_group = sees_every_token}};
}

/// A collective that maps x to y, and whose backward pass maps grad_y to grad_x. The last two
/// arguments give the token axes of y and of grad_x.
AlgorithmRecord collective_record(const char* name, references::GroupReference reference,
                                  generators::Generator generate_x, TokenAxisRule y_axis = {},
                                  TokenAxisRule x_axis = {}) {
  return {.name = name,
          .reference = per_group(reference),
          .generate = std::bind_front(generators::with_grad_y, generate_x, reference),
          .outputs = {{"y", Role::activation, std::move(y_axis)},
                      {"grad_x", Role::activation_gradient, std::move(x_axis)}}};
}

AlgorithmRecord with_grad_scale(AlgorithmRecord record) {
  record.alternatives = {hints::chooses("grad_scale", {"none", "up", "down"})};
  return record;
}

/// FSDP gathers a weight, and reduce-scatters the weight's gradient.
AlgorithmRecord all_gather_record() {
  AlgorithmRecord record =
      collective_record("all-gather", references::all_gather, generators::any_tensor);
  record.outputs.back().sums_over_group = true;
  return record;
}

std::vector<AlgorithmRecord> make_records() {
  constexpr Holds kShard = Holds::contiguous_shard;
  constexpr Holds kGathered = Holds::gathered_sequence;
  return {
      ring_attention_forward_record(),
      ring_attention_backward_record(),
      ulysses_attention_record(),
      moe_record(),
      jagged_all_to_all_record(),
      {.name = "causal-conv1d",
       .reference = per_group(references::causal_conv1d),
       .generate = generators::causal_conv1d,
       .outputs = layer_outputs(kShard),
       .alternatives = {hints::chooses("activation", {"none", "silu"})}},
      {.name = "all-gather-linear",
       .reference = per_group(references::all_gather_linear),
       .generate = generators::all_gather_linear,
       .outputs = layer_outputs(kGathered),
       .alternatives = {hints::misreads_scales("x_scale", "weight_scale"),
                        hints::toggles("fast_accum")}},
      {.name = "shard-parameters",
       .reference = per_group(references::shard_parameters),
       .generate = generators::any_tensor,
       .outputs = {{"y", Role::activation}}},
      all_gather_record(),
      collective_record("reduce-scatter", references::reduce_scatter, generators::reduce_scatter),
      collective_record("all-reduce", references::all_reduce, generators::any_tensor),
      collective_record("all-to-all", references::all_to_all, generators::all_to_all,
                        axis_parameter("gather_dim", kGathered),
                        axis_parameter("scatter_dim", kGathered)),
      with_grad_scale(collective_record("split-sequence", references::split_sequence,
                                        generators::split_sequence, axis_parameter("dim", kShard),
                                        axis_parameter("dim", kGathered))),
      with_grad_scale(collective_record(
          "gather-sequence", references::gather_sequence, generators::gather_sequence,
          axis_parameter("dim", kGathered), axis_parameter("dim", kShard))),
      collective_record("split-from-second-dim", references::split_from_second_dim,
                        generators::split_from_second_dim, flattened_axis(kShard),
                        flattened_axis(kGathered)),
      collective_record("gather-from-second-dim", references::gather_from_second_dim,
                        generators::gather_from_second_dim, flattened_axis(kGathered),
                        flattened_axis(kShard)),
  };
}

}  // namespace

std::span<const AlgorithmRecord> algorithm_records() {
  static const std::vector<AlgorithmRecord> kRecords = make_records();
  return kRecords;
}

}  // namespace twinrank::validate
