#include <algorithm>

#include "draws/draws.h"
#include "references/references.h"

namespace twinrank::validate::draws {
namespace {

/// The reference's work grows with the square of this.
constexpr std::int64_t kMostTokens = 280;

/// Returns the type of q.
TensorType add_attention(Draft& draft, Choices& choices, std::int64_t tokens, std::int64_t heads,
                         std::int64_t kv_heads) {
  draft.set("causal", choices.below("causal", 2));
  if (choices.flag("scaled")) draft.set("softmax_scale", choices.pick("scale", {0.25, -0.5, 0.0}));
  const TensorType q{choices.float_type(),
                     {choices.size("batch", {1, 1, 1, 2, 2, 0}), tokens, heads,
                      choices.size("head_dim", {1, 3, 8, 17})}};
  const TensorType k{q.dtype, q.shape.with(2, draft.spoils("odd_kv_heads") ? heads + 1 : kv_heads)};
  draft.add_to_all("q", q);
  draft.add_to_all("k", k);
  draft.add_to_all("v", k);
  return q;
}

TensorType add_ring(Draft& draft, Choices& choices) {
  std::int64_t tokens = std::min(choices.size("tokens", {1, 2, 3, 5, 8, 33, 131, 0}),
                                 kMostTokens / draft.world_size());
  if (choices.flag("zigzag")) {
    draft.set("layout", "zigzag");
    if (!draft.spoils("odd_zigzag")) tokens += tokens % 2;
  }
  const std::int64_t kv_heads = choices.size("kv_heads", {1, 2});
  return add_attention(draft, choices, tokens, kv_heads * choices.size("query_heads", {1, 2, 3}),
                       kv_heads);
}

Array rounded(const Expected& expected) {
  return Array::from_floats(expected.type,
                            std::vector<float>(expected.values.begin(), expected.values.end()));
}

}  // namespace

Problem ring_attention_forward(Choices& choices) {
  Draft draft(choices);
  const TensorType q = add_ring(draft, choices);
  if (choices.flag("backward")) draft.add_to_all("grad_out", q);
  return draft.problem();
}

Problem ring_attention_backward(Choices& choices) {
  Draft draft(choices);
  const TensorType q = add_ring(draft, choices);
  try {
    const Answer forward = references::answer_for(
        "ring-attention-forward", {draft.problem().parameters, draft.problem().inputs});
    for (int rank = 0; rank < draft.world_size(); ++rank) {
      for (const auto& [name, expected] : forward[rank]) {
        draft.problem().inputs[rank].emplace(name, rounded(expected));
      }
    }
  } catch (const InputError&) {
    // A flawed problem has no forward pass, and any values serve to have it refused.
    draft.add_to_all("out", q);
    draft.add_to_all("softmax_lse", {DType::float32, {q.shape[0], q.shape[2], q.shape[1]}});
  }
  draft.add_to_all("dout", q);
  return draft.problem();
}

Problem ulysses_attention(Choices& choices) {
  Draft draft(choices);
  const std::int64_t heads =
      (draft.ranks() * choices.size("heads", {1, 2})) + (draft.spoils("odd_heads") ? 1 : 0);
  std::int64_t kv_heads = std::min(choices.size("kv_heads", {heads, heads, 1, 2, 3}), heads);
  while (heads % kv_heads != 0) --kv_heads;
  const std::int64_t tokens = std::min<std::int64_t>(choices.size("tokens", {1, 2, 7, 45, 0}),
                                                     std::max(1, 100 / draft.world_size()));
  const TensorType q = add_attention(draft, choices, tokens, heads, kv_heads);
  if (choices.flag("backward")) draft.add_to_all("grad_out", q);
  return draft.problem();
}

}  // namespace twinrank::validate::draws
