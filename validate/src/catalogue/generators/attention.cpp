// Generators of small random test problems for ring attention and Ulysses attention. Each choice
// lists its simplest value first, and repeats a value to make it more likely. `injects`
// occasionally makes a problem invalid on purpose.

#include <algorithm>

#include "catalogue/generators/case_builder.h"
#include "catalogue/generators/generators.h"

namespace twinrank::validate::generators {
namespace {

/// The longest whole sequence. The reference's time grows with the square of the length.
constexpr std::int64_t kMostTokens = 280;

/// Chooses the mask and the scale, and adds q, k and v. Returns the type of q.
TensorType add_qkv(CaseBuilder& builder, Choices& choices, std::int64_t tokens, std::int64_t heads,
                   std::int64_t kv_heads) {
  builder.set("causal", choices.below("causal", 2));
  if (choices.flag("scaled"))
    builder.set("softmax_scale", choices.pick("scale", {0.25, -0.5, 0.0}));
  // q is [batch, tokens, heads, head_dim], and k and v have kv_heads in place of heads.
  const TensorType q{choices.float_type(),
                     {choices.size("batch", {1, 1, 1, 2, 2, 0}), tokens, heads,
                      choices.size("head_dim", {1, 3, 8, 17})}};
  const TensorType k{q.dtype,
                     q.shape.with(2, builder.injects("odd_kv_heads") ? heads + 1 : kv_heads)};
  builder.add_to_all("q", q);
  builder.add_to_all("k", k);
  builder.add_to_all("v", k);
  return q;
}

/// Chooses the ring's layout and sizes, and then does what `add_qkv` does.
TensorType add_ring_inputs(CaseBuilder& builder, Choices& choices) {
  std::int64_t tokens = std::min(choices.size("tokens", {1, 2, 3, 5, 8, 33, 131, 0}),
                                 kMostTokens / builder.world_size());
  if (choices.flag("zigzag")) {
    builder.set("layout", "zigzag");
    // A zigzag shard is two equal chunks, so its length must be even.
    if (!builder.injects("odd_zigzag")) tokens += tokens % 2;
  }
  const std::int64_t kv_heads = choices.size("kv_heads", {1, 2});
  return add_qkv(builder, choices, tokens, kv_heads * choices.size("query_heads", {1, 2, 3}),
                 kv_heads);
}

Array rounded_to_its_type(const Expected& expected) {
  return Array::from_floats(expected.type,
                            std::vector<float>(expected.values.begin(), expected.values.end()));
}

}  // namespace

Problem ring_attention_forward(Choices& choices) {
  CaseBuilder builder(choices);
  const TensorType q = add_ring_inputs(builder, choices);
  if (choices.flag("backward")) builder.add_to_all("grad_out", q);
  return builder.problem();
}

Problem ring_attention_backward(Choices& choices) {
  CaseBuilder builder(choices);
  const TensorType q = add_ring_inputs(builder, choices);
  // The backward pass takes out and softmax_lse, which must be those of this q, k and v.
  try {
    const Answer forward =
        references::for_each_group(references::ring_attention_forward,
                                   {builder.problem().parameters, builder.problem().inputs});
    for (int rank = 0; rank < builder.world_size(); ++rank) {
      for (const auto& [name, expected] : forward[rank]) {
        builder.problem().inputs[rank].emplace(name, rounded_to_its_type(expected));
      }
    }
  } catch (const InputError&) {
    // An invalid problem has no forward pass. It must be refused whatever these values are.
    builder.add_to_all("out", q);
    builder.add_to_all("softmax_lse", {DType::float32, {q.shape[0], q.shape[2], q.shape[1]}});
  }
  builder.add_to_all("dout", q);
  return builder.problem();
}

Problem ulysses_attention(Choices& choices) {
  CaseBuilder builder(choices);
  const std::int64_t heads = (builder.group_size() * choices.size("heads", {1, 2})) +
                             (builder.injects("odd_heads") ? 1 : 0);
  std::int64_t kv_heads = std::min(choices.size("kv_heads", {heads, heads, 1, 2, 3}), heads);
  while (heads % kv_heads != 0) --kv_heads;
  // The number of heads grows with the group, so the sequence is kept shorter than a ring's.
  const std::int64_t tokens = std::min<std::int64_t>(choices.size("tokens", {1, 2, 7, 45, 0}),
                                                     std::max(1, 100 / builder.world_size()));
  const TensorType q = add_qkv(builder, choices, tokens, heads, kv_heads);
  if (choices.flag("backward")) builder.add_to_all("grad_out", q);
  return builder.problem();
}

}  // namespace twinrank::validate::generators
