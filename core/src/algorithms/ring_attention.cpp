// Ring attention (context parallelism). In each step, a rank's queries attend to one shard (block)
// of keys and values, while the next block is in transit. ring_schedule.h says which steps there
// are, and what a rank sees in each.

#include "twinrank/core/algorithms/ring_attention.h"

#include <utility>
#include <vector>

#include "ring_schedule.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

struct KeysAndValues {
  Tensor k;
  Tensor v;
};

/// Sends a block `places` ranks ahead, and returns the block from as far behind.
KeysAndValues pass_on(const Group& ring, const KeysAndValues& block, int places,
                      Site site = Site::current()) {
  std::vector<Tensor> arrived = ring.shift_all({block.k, block.v}, places, site);
  return {std::move(arrived[0]), std::move(arrived[1])};
}

/// Starts the transfer of the next step's block, if there is a next step. Queued before this step's
/// attention, the transfer overlaps it.
KeysAndValues prefetch_block(const Group& ring, const RingSchedule& schedule, int step,
                             const KeysAndValues& block, Site site = Site::current()) {
  if (step + 1 == schedule.steps()) return {};
  return pass_on(ring, block, schedule.places_after(step), site);
}

RingAttention ring_attention_for(const Group& ring, const RingAttentionOptions& options) {
  return {ring, options.layout,
          AttentionConfig().causal(options.causal).softmax_scale(options.softmax_scale)};
}

}  // namespace

RingAttention::RingAttention(const Group& ring, RingLayout layout, AttentionConfig config,
                             Tensor sinks)
    : ring_(ring), layout_(layout), config_(std::move(config)), sinks_(std::move(sinks)) {}

AttentionResult RingAttention::forward(const Tensor& q, Tensor k, Tensor v) const {
  const RingSchedule schedule(ring_, layout_, config_, q, k);
  KeysAndValues block{std::move(k), std::move(v)};
  AttentionState state;
  schedule.for_each_step([&](int step) {
    KeysAndValues next = prefetch_block(ring_, schedule, step, block);
    if (const auto spec = schedule.attention_in(step)) {
      state = internal::attend_as(*spec, q, block.k, block.v, std::move(state));
    }
    block = std::move(next);
  });
  return internal::finish_with_sinks(state, sinks_, q.dtype());
}

AttentionLayerGradients RingAttention::backward(const Tensor& dout, const Tensor& q, Tensor k,
                                                Tensor v, const AttentionResult& forward) const {
  const RingSchedule schedule(ring_, layout_, config_, q, k);
  const AttentionQueries queries{q, dout, forward.softmax_lse, attention_delta(dout, forward.out)};
  KeysAndValues block{std::move(k), std::move(v)};
  KeysAndValues block_grads;
  Tensor dq;
  schedule.for_each_step([&](int step) {
    KeysAndValues next = prefetch_block(ring_, schedule, step, block);
    if (const auto spec = schedule.attention_in(step)) {
      // The dk and dv from earlier ranks are added after the kernel instead of being accumulated
      // inside it, so that the kernel need not wait for their transfer.
      AttentionGradients local =
          internal::attend_backward_as(*spec, queries, block.k, block.v, std::move(dq));
      dq = std::move(local.dq);
      block_grads.k = step == 0 ? local.dk : add(std::move(local.dk), block_grads.k);
      block_grads.v = step == 0 ? local.dv : add(std::move(local.dv), block_grads.v);
    }
    // The gradients move after every step, and their last move returns them to their owner.
    block_grads = pass_on(ring_, block_grads, schedule.places_after(step));
    block = std::move(next);
  });
  return {convert(dq, q.dtype()), convert(block_grads.k, q.dtype()),
          convert(block_grads.v, q.dtype()),
          sinks_ ? internal::sinks_backward(sinks_, queries) : Tensor{}};
}

AttentionResult ring_attention_forward(const Group& ring, const Tensor& q, Tensor k, Tensor v,
                                       const RingAttentionOptions& options) {
  return ring_attention_for(ring, options).forward(q, std::move(k), std::move(v));
}

AttentionGradients ring_attention_backward(const Group& ring, const Tensor& dout, const Tensor& q,
                                           Tensor k, Tensor v, const AttentionResult& forward,
                                           const RingAttentionOptions& options) {
  const AttentionLayerGradients grads =
      ring_attention_for(ring, options).backward(dout, q, std::move(k), std::move(v), forward);
  return {grads.q, grads.k, grads.v};
}

}  // namespace twinrank
