#pragma once

// A depthwise causal conv1d over one shard of packed sequences:
//
//   y[t, d] = activation(bias[d] + the sum over k of weight[d, k] * x[t - (width - 1) + k, d])
//
// Taps that fall before the start of token t's sequence are left out.

#include <cstdint>

#include "twinrank/core/tensor.h"

namespace twinrank {

enum class Activation : std::uint8_t { none, silu };

struct ConvLayer {
  /// [channels, width]
  Tensor weight;
  /// Optional: [channels].
  Tensor bias;
  Activation activation = Activation::none;
};

struct ConvShard {
  /// [tokens, channels]
  Tensor x;
  /// The position of x[0] among the tokens of all shards.
  std::int64_t first_token = 0;
  /// The min(width - 1, first_token) tokens that precede `x`, as [tokens, channels].
  Tensor halo;
  /// Ascending integers: the positions at which sequences start, among the tokens of all shards.
  Tensor cu_seqlens;
};

/// Returns y, with the shape and type of `shard.x`.
Tensor convolve(const ConvShard& shard, const ConvLayer& layer, Site site = Site::current());

struct ConvGradients {
  /// Always float32, because the halo's owner still has to add this to its own gradient.
  Tensor halo;
  Tensor x;
  /// The weight and bias gradients cover this shard's tokens only.
  Tensor weight;
  Tensor bias;
};

ConvGradients convolve_backward(const Tensor& grad_y, const ConvShard& shard,
                                const ConvLayer& layer, Site site = Site::current());

}  // namespace twinrank
