// Ring attention (context parallelism). A ring of n ranks takes n steps. In each step, a rank's
// queries attend to one shard (block) of keys and values, while the next block is in transit. In
// the zigzag layout the sequence has 2n chunks, and rank i holds chunks i and 2n-1-i.

#include "twinrank/core/algorithms/ring_attention.h"

#include <utility>
#include <vector>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

/// The mask for the block of keys that has moved `step` places round the ring, and so came from
/// rank index - step. Returns nullopt if causality hides the whole block.
std::optional<AttentionMask> mask_for_step(const Group& ring, int step, std::int64_t tokens,
                                           const RingAttentionOptions& options) {
  if (!options.causal) return AttentionMask{};
  if (step == 0) return AttentionMask{.causal = true};
  const bool from_earlier_rank = step <= ring.index();
  if (options.layout == RingLayout::contiguous) {
    return from_earlier_rank ? std::optional(AttentionMask{}) : std::nullopt;
  }
  if (tokens % 2 != 0) {
    internal::refuse(
        "a zigzag shard holds two equal pieces, not {} tokens; pad the shard to {} tokens", tokens,
        tokens + 1);
  }
  // An earlier rank's first chunk precedes both of this rank's chunks, and its second chunk follows
  // both, so all queries see the first half of its keys. A later rank's chunks both lie between
  // this rank's two, so only the second half of the queries sees its keys.
  return from_earlier_rank ? AttentionMask{.key_limit = tokens / 2}
                           : AttentionMask{.first_query = tokens / 2};
}

struct KeysAndValues {
  Tensor k;
  Tensor v;
};

/// Sends a block to the next rank, and returns the block from the previous rank.
KeysAndValues send_to_next(const Group& ring, const KeysAndValues& block,
                           Site site = Site::current()) {
  std::vector<Tensor> arrived = ring.shift_all({block.k, block.v}, /*distance=*/1, site);
  return {std::move(arrived[0]), std::move(arrived[1])};
}

}  // namespace

AttentionResult ring_attention_forward(const Group& ring, const Tensor& q, Tensor k, Tensor v,
                                       const RingAttentionOptions& options) {
  const float scale = options.softmax_scale.value_or(default_softmax_scale(q.dim(-1)));
  KeysAndValues block{std::move(k), std::move(v)};
  AttentionState state;
  for (int step = 0; step < ring.size(); ++step) {
    // The transfer is queued before the attention, so that the two overlap.
    KeysAndValues next = step + 1 < ring.size() ? send_to_next(ring, block) : KeysAndValues{};
    if (const auto mask = mask_for_step(ring, step, q.dim(1), options)) {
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
    KeysAndValues next = step + 1 < ring.size() ? send_to_next(ring, block) : KeysAndValues{};
    if (const auto mask = mask_for_step(ring, step, q.dim(1), options)) {
      // The dk and dv from earlier ranks are added after the kernel instead of being accumulated
      // inside it, so that the kernel need not wait for their transfer.
      AttentionGradients local =
          attend_backward(queries, block.k, block.v, {scale, *mask}, std::move(dq));
      dq = std::move(local.dq);
      block_grads.k = step == 0 ? local.dk : add(std::move(local.dk), block_grads.k);
      block_grads.v = step == 0 ? local.dv : add(std::move(local.dv), block_grads.v);
    }
    // The gradients move on every step, so the last of the n moves returns them to their owner.
    block_grads = send_to_next(ring, block_grads);
    block = std::move(next);
  }
  return {convert(dq, q.dtype()), convert(block_grads.k, q.dtype()),
          convert(block_grads.v, q.dtype())};
}

}  // namespace twinrank
