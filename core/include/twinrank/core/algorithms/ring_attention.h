#pragma once

// Ring attention (context parallelism). Each rank holds a shard of the sequence. Queries stay on
// their rank, while blocks of keys and values travel round the ring. The transfer of the next block
// overlaps the attention on the current block. attention.h gives the tensors' shapes.

#include <cstdint>
#include <optional>

#include "twinrank/core/attention.h"
#include "twinrank/core/attention_config.h"
#include "twinrank/core/group.h"

namespace twinrank {

/// How the sequence is sharded over a ring of n ranks.
enum class RingLayout : std::uint8_t {
  /// The sequence is cut into n chunks, and rank i holds chunk i.
  contiguous,
  /// The sequence is cut into 2n chunks, and rank i holds chunks i and 2n-1-i. Under a causal
  /// mask, every rank then has the same amount of work.
  zigzag,
};

/// One attention layer on a ring of n ranks.
class RingAttention {
 public:
  /// `sinks` [heads] is optional: one more logit in each head's softmax, which has no value.
  RingAttention(const Group& ring, RingLayout layout, AttentionConfig config, Tensor sinks = {});

  /// Returns the output and log-sum-exp of this rank's queries over the whole sequence. There are
  /// n-1 transfers, and in each one a rank sends one shard of keys and values. With a window or
  /// documents there are fewer, since the ring stops passing blocks that no rank can see.
  AttentionResult forward(const Tensor& q, Tensor k, Tensor v) const;

  /// Keys and values travel as in the forward pass. Their float32 gradients follow them, and reach
  /// their owner after one more transfer. The sinks' gradient covers this rank's queries.
  AttentionLayerGradients backward(const Tensor& dout, const Tensor& q, Tensor k, Tensor v,
                                   const AttentionResult& forward) const;

 private:
  Group ring_;
  RingLayout layout_;
  AttentionConfig config_;
  Tensor sinks_;
};

// The functions below are shorthand for a RingAttention whose mask is full or causal.

struct RingAttentionOptions {
  bool causal = false;
  /// The default is head_dim^-0.5.
  std::optional<float> softmax_scale;
  RingLayout layout = RingLayout::contiguous;
};

AttentionResult ring_attention_forward(const Group& ring, const Tensor& q, Tensor k, Tensor v,
                                       const RingAttentionOptions& options);

AttentionGradients ring_attention_backward(const Group& ring, const Tensor& dout, const Tensor& q,
                                           Tensor k, Tensor v, const AttentionResult& forward,
                                           const RingAttentionOptions& options);

}  // namespace twinrank
