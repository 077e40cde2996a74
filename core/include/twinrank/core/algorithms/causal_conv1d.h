#pragma once

// Context-parallel causal conv1d over packed sequences, with an equal shard of the tokens on each
// rank. A rank receives the width - 1 tokens that precede its shard (the halo) from the ranks that
// hold them. The backward pass sends the halo's gradient back to those ranks.

#include "twinrank/core/convolution.h"
#include "twinrank/core/group.h"

namespace twinrank {

struct CausalConv1dForward {
  Tensor y;
  /// Pass this to `causal_conv1d_backward`.
  ConvShard saved;
};

/// `x` is this rank's shard, [tokens, channels]. `cu_seqlens` has the sequence boundaries of the
/// whole group's tokens, and is the same on every rank.
CausalConv1dForward causal_conv1d_forward(const Group& group, const Tensor& x,
                                          const Tensor& cu_seqlens, const ConvLayer& layer);

struct CausalConv1dGradients {
  Tensor x;
  /// The weight and bias gradients cover this rank's tokens only; they are not all-reduced.
  Tensor weight;
  Tensor bias;
};

CausalConv1dGradients causal_conv1d_backward(const Group& group, const Tensor& grad_y,
                                             const ConvLayer& layer, const ConvShard& saved);

}  // namespace twinrank
