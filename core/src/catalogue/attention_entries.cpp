// The catalogue entries of ring attention, forward and backward, and of Ulysses attention. An entry
// makes an algorithm available by name: `describe_*` is what one rank runs, `check_*` refuses
// inputs that do not fit, and `size_*` derives input shapes from settings such as `seq`.

#include <functional>
#include <optional>

#include "entries.h"
#include "input_check.h"
#include "twinrank/core/algorithms/ring_attention.h"
#include "twinrank/core/algorithms/ulysses_attention.h"
#include "twinrank/core/backend.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::entries {
namespace {

std::vector<Option> attention_parameters() {
  return {dp_option(), flag_option("causal", "a token attends only to itself and earlier tokens"),
          Option{"softmax_scale", Option::Kind::number,
                 "multiplies the scores; the default is head_dim^-0.5"}};
}

std::vector<Option> ring_parameters() {
  std::vector<Option> options = attention_parameters();
  options.push_back(choice_option("layout",
                                  "zigzag gives rank i chunks i and 2n-1-i, to balance causal work",
                                  {"contiguous", "zigzag"}));
  return options;
}

std::vector<Option> attention_sizes(bool with_backward) {
  std::vector<Option> options = {
      count_option("batch", "sequences in the batch", /*fallback=*/1, /*minimum=*/0),
      seq_option(),
      count_option("heads", "query heads; the default is 4, or 2 per rank for Ulysses",
                   /*fallback=*/std::nullopt),
      count_option("kv_heads", "key and value heads, a divisor of heads; the default is heads",
                   /*fallback=*/std::nullopt),
      count_option("head_dim", "size of each head", /*fallback=*/32),
      dtype_option()};
  if (with_backward) options.push_back(backward_option());
  return options;
}

bool is_zigzag(const Parameters& parameters) {
  return parameters.contains("layout") && parameters.text("layout") == "zigzag";
}

std::optional<float> softmax_scale_of(const Parameters& parameters) {
  if (!parameters.contains("softmax_scale")) return std::nullopt;
  return static_cast<float>(parameters.number("softmax_scale"));
}

RingAttentionOptions ring_options(const Parameters& parameters) {
  return {.causal = parameters.flag("causal"),
          .softmax_scale = softmax_scale_of(parameters),
          .layout = is_zigzag(parameters) ? RingLayout::zigzag : RingLayout::contiguous};
}

/// The forward pass, followed by the backward pass if `grad_out` is among the inputs.
Tensors describe_forward(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Group ring = mesh_with_dp("cp", rank, parameters).along("cp");
  const RingAttentionOptions options = ring_options(parameters);
  const AttentionResult result =
      ring_attention_forward(ring, in.at("q"), in.at("k"), in.at("v"), options);
  Tensors outputs{{"out", result.out}, {"softmax_lse", result.softmax_lse}};
  if (in.contains("grad_out")) {
    const auto [dq, dk, dv] = ring_attention_backward(ring, in.at("grad_out"), in.at("q"),
                                                      in.at("k"), in.at("v"), result, options);
    outputs.insert({{"grad_q", dq}, {"grad_k", dk}, {"grad_v", dv}});
  }
  return outputs;
}

/// The backward pass alone, from a saved `out` and `softmax_lse`.
Tensors describe_backward(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Mesh mesh = mesh_with_dp("cp", rank, parameters);
  const auto [dq, dk, dv] =
      ring_attention_backward(mesh.along("cp"), in.at("dout"), in.at("q"), in.at("k"), in.at("v"),
                              {in.at("out"), in.at("softmax_lse")}, ring_options(parameters));
  const Group dp_group = mesh.along("dp");
  return {{"dq", dp_group.all_reduce(dq, Reduction::mean)},
          {"dk", dp_group.all_reduce(dk, Reduction::mean)},
          {"dv", dp_group.all_reduce(dv, Reduction::mean)}};
}

Tensors describe_ulysses(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Group group = mesh_with_dp("sp", rank, parameters).along("sp");
  const UlyssesOptions options{.causal = parameters.flag("causal"),
                               .softmax_scale = softmax_scale_of(parameters),
                               .save_for_backward = in.contains("grad_out")};
  const UlyssesForward forward =
      ulysses_attention_forward(group, in.at("q"), in.at("k"), in.at("v"), options);
  if (!in.contains("grad_out")) return {{"out", forward.out}};
  const auto [dq, dk, dv] = ulysses_attention_backward(group, in.at("grad_out"), forward.saved);
  return {{"out", forward.out}, {"grad_q", dq}, {"grad_k", dk}, {"grad_v", dv}};
}

void check_like_queries(InputCheck& check, std::string_view name) {
  check.floats(name, {"batch", "seq", "heads", "head_dim"});
}

/// The checks of q, k and v that all three entries share.
void check_attention(InputCheck& check, const Parameters& parameters) {
  check_like_queries(check, "q");
  check.floats("k", {"batch", "seq", "kv_heads", "head_dim"});
  check.floats("v", {"batch", "seq", "kv_heads", "head_dim"});
  if (check.size("heads") == 0 || check.size("head_dim") == 0) {
    check.refuse_input("q", "but heads and head_dim must be 1 or more");
  }
  if (check.size("kv_heads") == 0 || check.size("heads") % check.size("kv_heads") != 0) {
    check.refuse_input("k", fmt::format("but its {} kv_heads must divide the {} heads of 'q'",
                                        check.size("kv_heads"), check.size("heads")));
  }
  if (is_zigzag(parameters) && check.size("seq") % 2 != 0) {
    check.refuse_input(
        "q", fmt::format("but a zigzag shard holds two equal pieces; pad its {} tokens to {}",
                         check.size("seq"), check.size("seq") + 1));
  }
}

void check_forward(const Parameters& parameters, const WorldTypes& inputs) {
  check_each_group(parameters, inputs, [&](InputCheck& check) {
    check_attention(check, parameters);
    if (check.all_have("grad_out")) check_like_queries(check, "grad_out");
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
  // Called only for its check that `dp` divides the world size.
  group_size(parameters, std::ssize(inputs));
  InputCheck check;
  for (int rank = 0; rank < inputs.listed(); ++rank) {
    check.begin_rank(rank, inputs[rank]);
    check_attention(check, parameters);
    check_like_queries(check, "dout");
    check_like_queries(check, "out");
    check.dtype("softmax_lse", DType::float32);
    check.shape("softmax_lse", {"batch", "heads", "seq"});
  }
}

constexpr std::int64_t kDefaultRingHeads = 4;

/// One rank's input types, from the sizes in `settings`.
TensorTypes attention_inputs(const Parameters& settings, int world_size,
                             std::int64_t default_heads) {
  const TensorType q{dtype_setting(settings),
                     {settings.integer("batch"),
                      tokens_per_rank(settings, world_size, /*pieces=*/is_zigzag(settings) ? 2 : 1),
                      settings.integer_or("heads", default_heads), settings.integer("head_dim")}};
  const TensorType k{q.dtype, q.shape.with(2, settings.integer_or("kv_heads", q.shape[2]))};
  TensorTypes types{{"q", q}, {"k", k}, {"v", k}};
  if (settings.integer_or("backward", 0) != 0) types.emplace("grad_out", q);
  return types;
}

void size_forward(const Parameters& settings, Workload& workload) {
  workload.input_types =
      SameOnEveryRank{attention_inputs(settings, workload.world_size, kDefaultRingHeads)};
}

void size_ulysses(const Parameters& settings, Workload& workload) {
  const std::int64_t ranks = group_size(settings, workload.world_size);
  workload.input_types =
      SameOnEveryRank{attention_inputs(settings, workload.world_size, /*default_heads=*/2 * ranks)};
}

/// Generates q, k, v and dout from `random_inputs`, and runs the forward pass to get an `out` and a
/// `softmax_lse` that are consistent with them.
std::vector<Arrays> generate_backward_inputs(const Workload& random_inputs, std::uint64_t seed,
                                             const Backend& backend) {
  Problem problem = generate(random_inputs, seed, backend);
  std::vector<Arrays> inputs = problem.inputs;
  for (Arrays& rank_inputs : problem.inputs) rank_inputs.erase("dout");
  Results results = backend.run(entries::ring_attention_forward(), problem);
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    inputs[rank].merge(results.outputs[rank]);
  }
  return inputs;
}

void size_backward(const Parameters& settings, Workload& workload) {
  TensorTypes types = attention_inputs(settings, workload.world_size, kDefaultRingHeads);
  const TensorType q = types.at("q");
  types.emplace("dout", q);
  workload.input_types = SameOnEveryRank{types};
  // The generator gets a copy of the workload before the two computed inputs are added.
  workload.draw_inputs = std::bind_front(generate_backward_inputs, Workload(workload));

  types.emplace("out", q);
  types.emplace("softmax_lse", TensorType{DType::float32, {q.shape[0], q.shape[2], q.shape[1]}});
  workload.input_types = SameOnEveryRank{types};
}

}  // namespace

Algorithm ring_attention_forward() {
  return {.name = "ring-attention-forward",
          .summary = "Attention over a sequence sharded round a ring: q, k, v -> out, softmax_lse",
          .parameters = ring_parameters(),
          .sizes = attention_sizes(/*with_backward=*/true),
          .describe = describe_forward,
          .check = check_forward,
          .size = size_forward,
          .inputs = {"q", "k", "v", "grad_out"},
          .outputs = {"out", "softmax_lse", "grad_q", "grad_k", "grad_v"}};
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
          .size = size_backward,
          .inputs = {"dout", "q", "k", "v", "out", "softmax_lse"},
          .outputs = {"dq", "dk", "dv"}};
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
      .inputs = {"q", "k", "v", "grad_out"},
      .outputs = {"out", "grad_q", "grad_k", "grad_v"}};
}

}  // namespace twinrank::entries
