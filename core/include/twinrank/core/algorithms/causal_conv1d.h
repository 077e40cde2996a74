#pragma once

// A causal convolution over packed sequences, which are cut into equal shards. Each rank takes the
// tokens before its shard from as many neighbours as hold them, and sends their gradient back.

#include "twinrank/core/convolution.h"
#include "twinrank/core/group.h"

namespace twinrank {

struct CausalConv1dForward {
  Tensor y;
  ConvShard saved;
};

/// `x` is [tokens, channels], and `cu_seqlens` counts the tokens of the whole group.
CausalConv1dForward causal_conv1d_forward(const Group& group, const Tensor& x,
                                          const Tensor& cu_seqlens, const ConvLayer& layer);

struct CausalConv1dGradients {
  Tensor x;
  /// From this rank's tokens.
  Tensor weight;
  Tensor bias;
};

CausalConv1dGradients causal_conv1d_backward(const Group& group, const Tensor& grad_y,
                                             const ConvLayer& layer, const ConvShard& saved);

}  // namespace twinrank
