#pragma once

// Attention over a sequence that is sharded round a ring. Queries stay where they are, while keys
// and values visit every rank, each move overlapping the attention on the block before it.

#include <cstdint>
#include <optional>

#include "twinrank/core/attention.h"
#include "twinrank/core/group.h"

namespace twinrank {

enum class RingLayout : std::uint8_t {
  /// Rank i of n holds piece i of n.
  contiguous,
  /// Rank i holds pieces i and 2n-1-i of 2n, which gives every rank the same causal work.
  zigzag,
};

struct RingAttentionOptions {
  bool causal = false;
  /// The default is head_dim^-0.5.
  std::optional<float> softmax_scale;
  RingLayout layout = RingLayout::contiguous;
};

/// With n ranks: n-1 rounds, in each of which a rank sends one block of keys and values.
AttentionResult ring_attention_forward(const Group& ring, const Tensor& q, Tensor k, Tensor v,
                                       const RingAttentionOptions& options);

/// The gradients of this rank's shards, in their types. It sends what the forward pass sends, and
/// n blocks of float32 gradients that follow the keys and values home.
AttentionGradients ring_attention_backward(const Group& ring, const Tensor& dout, const Tensor& q,
                                           Tensor k, Tensor v, const AttentionResult& forward,
                                           const RingAttentionOptions& options);

}  // namespace twinrank
