#pragma once

// A causal convolution of each channel, over one shard of packed sequences:
// y[t, d] = act(bias[d] + the sum over k of weight[d, k] x[t - (width - 1) + k, d]),
// without the taps that fall before the start of t's sequence.

#include <cstdint>

#include "twinrank/core/tensor.h"

namespace twinrank {

enum class Activation : std::uint8_t { none, silu };

struct ConvLayer {
  /// [channels, width]
  Tensor weight;
  /// [channels], and optional.
  Tensor bias;
  Activation activation = Activation::none;
};

struct ConvShard {
  /// [tokens, channels]
  Tensor x;
  /// Where `x` starts among all the tokens.
  std::int64_t first_token = 0;
  /// The min(width - 1, first_token) tokens just before it.
  Tensor halo;
  /// Integers in ascending order: the tokens, among all, at which sequences start.
  Tensor cu_seqlens;
};

Tensor convolve(const ConvShard& shard, const ConvLayer& layer, Site site = Site::current());

struct ConvGradients {
  /// In float32.
  Tensor halo;
  Tensor x;
  /// From this shard's tokens.
  Tensor weight;
  Tensor bias;
};

ConvGradients convolve_backward(const Tensor& grad_y, const ConvShard& shard,
                                const ConvLayer& layer, Site site = Site::current());

}  // namespace twinrank
