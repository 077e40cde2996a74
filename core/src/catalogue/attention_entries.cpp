// The catalogue entries of ring attention, forward and backward, and of Ulysses attention. An entry
// makes an algorithm available by name: `describe_*` is what one rank runs, and `check_*` refuses
// inputs that do not fit. attention_workload.cpp has the entries' sizes and generators.

#include <cmath>
#include <functional>

#include "attention_workload.h"
#include "entries.h"
#include "input_check.h"
#include "packed_sequences.h"
#include "twinrank/core/algorithms/ring_attention.h"
#include "twinrank/core/algorithms/ulysses_attention.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank::entries {
namespace {

std::vector<Option> attention_parameters() {
  return {dp_option(), flag_option("causal", "a token attends only to itself and earlier tokens"),
          Option{"softmax_scale", Option::Kind::number,
                 "multiplies the scores; the default is head_dim^-0.5"},
          count_option("sliding_window", "query i sees key j only if |i - j| < this; 0 is none",
                       /*fallback=*/0, /*minimum=*/0),
          Option{.name = "softcap",
                 .kind = Option::Kind::number,
                 .help = "a scaled score s becomes softcap * tanh(s / softcap); 0 is none",
                 .fallback = 0.0,
                 .minimum = 0}};
}

std::vector<Option> ring_parameters() {
  std::vector<Option> options = attention_parameters();
  options.push_back(choice_option("layout",
                                  "zigzag gives rank i chunks i and 2n-1-i, to balance causal work",
                                  {"contiguous", "zigzag"}));
  return options;
}

/// The documents decide which tiles and which steps of the ring are skipped, so this reads
/// `cu_seqlens` to the host.
AttentionConfig config_of(const Parameters& parameters, const Tensors& in) {
  AttentionConfig config;
  config.causal(parameters.flag("causal"))
      .sliding_window(parameters.integer("sliding_window"))
      .softcap(static_cast<float>(parameters.number("softcap")));
  if (parameters.contains("softmax_scale")) {
    config.softmax_scale(static_cast<float>(parameters.number("softmax_scale")));
  }
  if (in.contains("cu_seqlens")) {
    config.cu_seqlens(read(in.at("cu_seqlens"), "cu_seqlens").integers());
  }
  return config;
}

RingAttention ring_attention_of(const Mesh& mesh, const Parameters& parameters, const Tensors& in) {
  return {mesh.along("cp"), is_zigzag(parameters) ? RingLayout::zigzag : RingLayout::contiguous,
          config_of(parameters, in), find_tensor(in, "sinks")};
}

void add_attention_gradients(const AttentionLayerGradients& grads, Tensors& outputs) {
  outputs.insert({{"grad_q", grads.q}, {"grad_k", grads.k}, {"grad_v", grads.v}});
  if (grads.sinks) outputs.emplace("grad_sinks", grads.sinks);
}

/// The forward pass, followed by the backward pass if `grad_out` is among the inputs.
Tensors describe_forward(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const RingAttention attention =
      ring_attention_of(mesh_with_dp("cp", rank, parameters), parameters, in);
  const AttentionResult result = attention.forward(in.at("q"), in.at("k"), in.at("v"));
  Tensors outputs{{"out", result.out}, {"softmax_lse", result.softmax_lse}};
  if (in.contains("grad_out")) {
    add_attention_gradients(
        attention.backward(in.at("grad_out"), in.at("q"), in.at("k"), in.at("v"), result), outputs);
  }
  return outputs;
}

/// The backward pass alone, from a saved `out` and `softmax_lse`.
Tensors describe_backward(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Mesh mesh = mesh_with_dp("cp", rank, parameters);
  const AttentionLayerGradients grads =
      ring_attention_of(mesh, parameters, in)
          .backward(in.at("dout"), in.at("q"), in.at("k"), in.at("v"),
                    {in.at("out"), in.at("softmax_lse")});
  const Group dp_group = mesh.along("dp");
  Tensors outputs{{"dq", dp_group.all_reduce(grads.q, Reduction::mean)},
                  {"dk", dp_group.all_reduce(grads.k, Reduction::mean)},
                  {"dv", dp_group.all_reduce(grads.v, Reduction::mean)}};
  if (grads.sinks) outputs.emplace("grad_sinks", grads.sinks);
  return outputs;
}

Tensors describe_ulysses(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const UlyssesAttention attention(mesh_with_dp("sp", rank, parameters).along("sp"),
                                   config_of(parameters, in), find_tensor(in, "sinks"));
  const bool backward = in.contains("grad_out");
  const UlyssesForward forward = attention.forward(in.at("q"), in.at("k"), in.at("v"), backward);
  Tensors outputs{{"out", forward.out}};
  if (backward) {
    add_attention_gradients(attention.backward(in.at("grad_out"), forward.saved), outputs);
  }
  return outputs;
}

void check_like_output(InputCheck& check, std::string_view name) {
  check.floats(name, {"batch", "seq", "heads", "value_dim"});
}

/// Kernels compute in float32, where a smaller cap would round to 0, which means no cap.
void check_softcap(const Parameters& parameters) {
  const double softcap = parameters.number("softcap");
  if (softcap > 0 && !std::isnormal(static_cast<float>(softcap))) {
    internal::refuse(
        "parameter 'softcap' is {}, which is too small for float32; use a cap such as 50, or 0 for "
        "none",
        softcap);
  }
}

/// The checks of q, k, v and the sinks, which all three entries share.
void check_attention(InputCheck& check, const Parameters& parameters) {
  check_softcap(parameters);
  check.floats("q", {"batch", "seq", "heads", "head_dim"});
  check.floats("k", {"batch", "seq", "kv_heads", "head_dim"});
  check.floats("v", {"batch", "seq", "kv_heads", "value_dim"});
  if (check.size("heads") == 0 || check.size("head_dim") == 0) {
    check.refuse_input("q", "but heads and head_dim must be 1 or more");
  }
  if (check.size("value_dim") == 0) check.refuse_input("v", "but value_dim must be 1 or more");
  if (check.size("kv_heads") == 0 || check.size("heads") % check.size("kv_heads") != 0) {
    check.refuse_input("k", fmt::format("but its {} kv_heads must divide the {} heads of 'q'",
                                        check.size("kv_heads"), check.size("heads")));
  }
  if (is_zigzag(parameters) && check.size("seq") % 2 != 0) {
    check.refuse_input(
        "q", fmt::format("but a zigzag shard holds two equal pieces; pad its {} tokens to {}",
                         check.size("seq"), check.size("seq") + 1));
  }
  if (check.all_have("sinks")) check.floats_or_float32("sinks", {"heads"});
}

void check_documents(InputCheck& check) {
  if (!check.all_have("cu_seqlens")) return;
  check_cu_seqlens_type(check);
  if (check.type_of("q").shape[0] != 1) {
    check.refuse_input("q",
                       "but documents packed by 'cu_seqlens' need a batch of 1; pack the batch "
                       "into one sequence");
  }
}

void check_forward(const Parameters& parameters, const WorldTypes& inputs) {
  check_each_group(parameters, inputs, [&](InputCheck& check) {
    check_attention(check, parameters);
    check_documents(check);
    if (check.all_have("grad_out")) check_like_output(check, "grad_out");
  });
}

void check_ulysses(const Parameters& parameters, const WorldTypes& inputs) {
  check_forward(parameters, inputs);
  const int ranks = group_size(parameters, std::ssize(inputs));
  // A group's ranks agree on their shapes by now, so each group's first rank stands for the rest.
  for (int rank = 0; rank < inputs.listed(); rank += ranks) {
    const TensorType& q = inputs[rank].at("q");
    if (q.shape[2] % ranks != 0) {
      internal::refuse(
          "rank {}: input 'q' is {}, whose {} heads do not divide among {} ranks; use a multiple "
          "of {}, or ring attention",
          rank, q, q.shape[2], ranks, ranks);
    }
  }
}

/// Gradients are averaged over the data-parallel replicas, so shapes must agree across the whole
/// world, and not just within each ring.
void check_backward(const Parameters& parameters, const WorldTypes& inputs) {
  InputCheck check;
  for (int rank = 0; rank < inputs.listed(); ++rank) {
    check.begin_rank(rank, inputs[rank]);
    check_attention(check, parameters);
    check_like_output(check, "dout");
    check_like_output(check, "out");
    check.dtype("softmax_lse", DType::float32);
    check.shape("softmax_lse", {"batch", "heads", "seq"});
  }
  // Each replica may have its own documents.
  check_each_group(parameters, inputs, check_documents);
}

}  // namespace

Algorithm ring_attention_forward() {
  return {.name = "ring-attention-forward",
          .summary = "Attention over a sequence sharded round a ring: q, k, v -> out, softmax_lse",
          .parameters = ring_parameters(),
          .sizes = attention_sizes(/*with_backward=*/true),
          .describe = describe_forward,
          .check = check_forward,
          .size = size_ring_forward,
          .check_values = std::bind_front(check_cu_seqlens_values, "q"),
          .inputs = {"q", "k", "v", "grad_out", "cu_seqlens", "sinks"},
          .outputs = {"out", "softmax_lse", "grad_q", "grad_k", "grad_v", "grad_sinks"}};
}

Algorithm ring_attention_backward() {
  return {.name = "ring-attention-backward",
          .summary =
              "Ring attention's gradients, averaged over dp: dout, q, k, v, out, softmax_lse -> "
              "dq, dk, dv",
          .parameters = ring_parameters(),
          .sizes = attention_sizes(/*with_backward=*/false),
          .describe = describe_backward,
          .check = check_backward,
          .size = size_ring_backward,
          .check_values = std::bind_front(check_cu_seqlens_values, "q"),
          .inputs = {"dout", "q", "k", "v", "out", "softmax_lse", "cu_seqlens", "sinks"},
          .outputs = {"dq", "dk", "dv", "grad_sinks"}};
}

Algorithm ulysses_attention() {
  return {
      .name = "ulysses-attention",
      .summary = "Attention with all-to-alls between sequence and head sharding: q, k, v -> out",
      .parameters = attention_parameters(),
      .sizes = attention_sizes(/*with_backward=*/true),
      .describe = describe_ulysses,
      .check = check_ulysses,
      .size = size_ulysses,
      .check_values = std::bind_front(check_cu_seqlens_values, "q"),
      .inputs = {"q", "k", "v", "grad_out", "cu_seqlens", "sinks"},
      .outputs = {"out", "grad_q", "grad_k", "grad_v", "grad_sinks"}};
}

}  // namespace twinrank::entries
