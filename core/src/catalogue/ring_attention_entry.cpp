#include <cmath>
#include <utility>

#include "entries.h"
#include "input_check.h"
#include "twinrank/core/algorithms/ring_attention.h"
#include "twinrank/core/backend.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::entries {
namespace {

using internal::refuse;

constexpr std::int64_t kDefaultTokensPerRank = 64;

std::vector<Option> ring_parameters() {
  return {dp_option(), flag_option("causal", "a token sees only itself and earlier tokens"),
          Option{"softmax_scale", Option::Kind::number,
                 "multiplies the scores; head_dim^-0.5 if absent"},
          choice_option("layout", "zigzag gives rank i pieces i and 2n-1-i, to balance causal work",
                        {"contiguous", "zigzag"})};
}

std::vector<Option> ring_sizes() {
  return {count_option("batch", "sequences", 1, 0),
          count_option("seq", "tokens in a whole sequence; 64 a rank if absent", {}, 0),
          count_option("heads", "query heads", 4),
          count_option("kv_heads", "key and value heads, which divide heads; heads if absent", {}),
          count_option("head_dim", "size of a head", 32),
          dtype_option()};
}

RingAttentionOptions ring_options(const Parameters& parameters) {
  RingAttentionOptions options{.causal = parameters.flag("causal")};
  if (parameters.text("layout") == "zigzag") options.layout = RingLayout::zigzag;
  if (parameters.contains("softmax_scale")) {
    options.softmax_scale = static_cast<float>(parameters.number("softmax_scale"));
  }
  return options;
}

Tensors describe_forward(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Group ring = copies_of("cp", rank, parameters).along("cp");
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

Tensors describe_backward(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Mesh mesh = copies_of("cp", rank, parameters);
  const auto [dq, dk, dv] =
      ring_attention_backward(mesh.along("cp"), in.at("dout"), in.at("q"), in.at("k"), in.at("v"),
                              {in.at("out"), in.at("softmax_lse")}, ring_options(parameters));
  const Group copies = mesh.along("dp");
  return {{"dq", copies.all_reduce(dq, Reduction::mean)},
          {"dk", copies.all_reduce(dk, Reduction::mean)},
          {"dv", copies.all_reduce(dv, Reduction::mean)}};
}

void check_like_queries(InputCheck& check, std::string_view name) {
  check.floats(name, {"batch", "seq", "heads", "head_dim"});
}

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
  if (parameters.text("layout") == "zigzag" && check.size("seq") % 2 != 0) {
    check.refuse_input(
        "q", fmt::format("but a zigzag shard holds two equal pieces; pad its {} tokens to {}",
                         check.size("seq"), check.size("seq") + 1));
  }
}

void check_forward(const Parameters& parameters, std::span<const TensorTypes> inputs) {
  const std::vector<std::string> known = {"q", "k", "v", "grad_out"};
  const int ring_size = group_size(parameters, std::ssize(inputs));
  InputCheck check;
  for (int rank = 0; rank < std::ssize(inputs); ++rank) {
    if (rank % ring_size == 0) check = {};
    check.begin_rank(rank, inputs[rank], known);
    check_attention(check, parameters);
    if (check.all_have("grad_out")) check_like_queries(check, "grad_out");
  }
}

/// The copies' gradients are averaged, so shapes must agree across the whole world.
void check_backward(const Parameters& parameters, std::span<const TensorTypes> inputs) {
  const std::vector<std::string> known = {"dout", "q", "k", "v", "out", "softmax_lse"};
  group_size(parameters, std::ssize(inputs));
  InputCheck check;
  for (int rank = 0; rank < std::ssize(inputs); ++rank) {
    check.begin_rank(rank, inputs[rank], known);
    check_attention(check, parameters);
    check_like_queries(check, "dout");
    check_like_queries(check, "out");
    check.dtype("softmax_lse", DType::float32);
    check.shape("softmax_lse", {"batch", "heads", "seq"});
  }
}

std::int64_t tokens_per_rank(const Parameters& settings, int ring_size) {
  const std::int64_t seq = settings.integer_or("seq", kDefaultTokensPerRank * ring_size);
  const std::int64_t pieces =
      std::int64_t{ring_size} * (settings.text("layout") == "zigzag" ? 2 : 1);
  if (seq % pieces != 0) {
    refuse("seq is {}, but a {} ring of {} ranks needs a length that divides by {}; pad to {}", seq,
           settings.text("layout"), ring_size, pieces, internal::round_up(seq, pieces));
  }
  return seq / ring_size;
}

TensorTypes attention_inputs(const Parameters& settings, int world_size) {
  const TensorType q{
      dtype_setting(settings),
      {settings.integer("batch"), tokens_per_rank(settings, group_size(settings, world_size)),
       settings.integer("heads"), settings.integer("head_dim")}};
  const TensorType k{q.dtype, q.shape.with(2, settings.integer_or("kv_heads", q.shape[2]))};
  return {{"q", q}, {"k", k}, {"v", k}};
}

void size_forward(const Parameters& settings, Workload& workload) {
  TensorTypes types = attention_inputs(settings, workload.world_size);
  if (settings.flag("backward")) types.emplace("grad_out", types.at("q"));
  workload.input_types = same_on_every_rank(types);
}

/// `out` and `softmax_lse` come from running the forward pass, so that the gradients are real ones.
std::vector<Arrays> draw_backward_inputs(const Workload& drawn, std::uint64_t seed,
                                         const Backend& backend) {
  Problem problem = generate(drawn, seed, backend);
  std::vector<Arrays> inputs = problem.inputs;
  for (Arrays& rank_inputs : problem.inputs) rank_inputs.erase("dout");
  Results results = backend.run(entries::ring_attention_forward(), problem);
  for (std::size_t rank = 0; rank < inputs.size(); ++rank)
    inputs[rank].merge(results.outputs[rank]);
  return inputs;
}

void size_backward(const Parameters& settings, Workload& workload) {
  TensorTypes types = attention_inputs(settings, workload.world_size);
  const TensorType q = types.at("q");
  types.emplace("dout", q);
  workload.input_types = same_on_every_rank(types);
  workload.draw_inputs = std::bind_front(draw_backward_inputs, Workload(workload));

  types.emplace("out", q);
  types.emplace("softmax_lse", TensorType{DType::float32, {q.shape[0], q.shape[2], q.shape[1]}});
  workload.input_types = same_on_every_rank(types);
}

}  // namespace

Algorithm ring_attention_forward() {
  std::vector<Option> sizes = ring_sizes();
  sizes.push_back(backward_option());
  return {"ring-attention-forward",
          "Attention over a sequence sharded round a ring: q, k, v -> out, softmax_lse",
          ring_parameters(),
          std::move(sizes),
          describe_forward,
          check_forward,
          size_forward};
}

Algorithm ring_attention_backward() {
  return {"ring-attention-backward",
          "Its gradients, averaged over dp: dout, q, k, v, out, softmax_lse -> dq, dk, dv",
          ring_parameters(),
          ring_sizes(),
          describe_backward,
          check_backward,
          size_backward};
}

}  // namespace twinrank::entries
