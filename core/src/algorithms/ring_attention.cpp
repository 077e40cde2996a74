#include "twinrank/core/algorithms/ring_attention.h"

#include <utility>
#include <vector>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

/// What this rank's queries see of the block that has moved `step` places, if anything.
std::optional<AttentionMask> visible_part(const Group& ring, int step, std::int64_t tokens,
                                          const RingAttentionOptions& options) {
  if (!options.causal) return AttentionMask{};
  if (step == 0) return AttentionMask{.causal = true};
  const bool from_earlier_rank = step <= ring.index();
  if (options.layout == RingLayout::contiguous) {
    return from_earlier_rank ? std::optional(AttentionMask{}) : std::nullopt;
  }
  if (tokens % 2 != 0) {
    internal::refuse("a zigzag shard holds two equal pieces, not {} tokens; pad it to {}", tokens,
                     tokens + 1);
  }
  // An earlier rank's two pieces lie on either side of ours, and a later rank's between them.
  return from_earlier_rank ? AttentionMask{.key_limit = tokens / 2}
                           : AttentionMask{.first_query = tokens / 2};
}

struct KeysAndValues {
  Tensor k;
  Tensor v;
};

KeysAndValues pass_on(const Group& ring, const KeysAndValues& block, Site site = Site::current()) {
  std::vector<Tensor> arrived = ring.shift_all({block.k, block.v}, +1, site);
  return {std::move(arrived[0]), std::move(arrived[1])};
}

}  // namespace

AttentionResult ring_attention_forward(const Group& ring, const Tensor& q, Tensor k, Tensor v,
                                       const RingAttentionOptions& options) {
  const float scale = options.softmax_scale.value_or(default_softmax_scale(q.dim(-1)));
  KeysAndValues block{std::move(k), std::move(v)};
  AttentionState state;
  for (int step = 0; step < ring.size(); ++step) {
    KeysAndValues next = step + 1 < ring.size() ? pass_on(ring, block) : KeysAndValues{};
    if (const auto mask = visible_part(ring, step, q.dim(1), options)) {
      state = attend(q, block.k, block.v, {scale, *mask}, std::move(state));
    }
    block = std::move(next);
  }
  return finish_attention(state, q.dtype());
}

AttentionGradients ring_attention_backward(const Group& ring, const Tensor& dout, const Tensor& q,
                                           Tensor k, Tensor v, const AttentionResult& forward,
                                           const RingAttentionOptions& options) {
  const float scale = options.softmax_scale.value_or(default_softmax_scale(q.dim(-1)));
  const AttentionQueries queries{q, dout, forward.softmax_lse, attention_delta(dout, forward.out)};
  KeysAndValues block{std::move(k), std::move(v)};
  KeysAndValues block_grads;
  Tensor dq;
  for (int step = 0; step < ring.size(); ++step) {
    KeysAndValues next = step + 1 < ring.size() ? pass_on(ring, block) : KeysAndValues{};
    if (const auto mask = visible_part(ring, step, q.dim(1), options)) {
      // The travelling sums are added afterwards, so that attention need not wait for them.
      AttentionGradients ours =
          attend_backward(queries, block.k, block.v, {scale, *mask}, std::move(dq));
      dq = std::move(ours.dq);
      block_grads.k = step == 0 ? ours.dk : add(std::move(ours.dk), block_grads.k);
      block_grads.v = step == 0 ? ours.dv : add(std::move(ours.dv), block_grads.v);
    }
    block_grads = pass_on(ring, block_grads);
    block = std::move(next);
  }
  return {convert(dq, q.dtype()), convert(block_grads.k, q.dtype()),
          convert(block_grads.v, q.dtype())};
}

}  // namespace twinrank
