// Causal depthwise conv1d over packed sequences, forward and backward. Each thread computes one
// element. Adjacent threads take adjacent channels, so accesses coalesce, and the caches serve the
// inputs that nearby tokens share.
//
// A rank holds a shard of the tokens, and a halo of the tokens just before its shard. Token indices
// count from the shard's first token, so the halo's indices are negative. The lag of a filter tap
// is how many tokens back it reads: 0 for the current token, up to width - 1.
//
// A *chain* is a sum by sequential FMAs that starts from +0. docs/arithmetic.md fixes the order of
// each sum, and the `portable::` functions give the same bits on a CPU and on a GPU.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// For each token, the largest lag that does not reach into the previous packed sequence.
const Index* max_lags(LaunchContext& context, const ConvInputs& in) {
  auto* lags = context.scratch<Index>(in.tokens);
  for_each_index(context, in.tokens, [=] __device__(Index token) {
    const Index position = in.first_token + token;
    const Index sequences_started = partition_point(
        in.cu_seqlens_size, [&](Index i) { return load_integer(in.cu_seqlens, i) <= position; });
    const Index start = sequences_started == 0
                            ? 0
                            : max_index(load_integer(in.cu_seqlens, sequences_started - 1), 0);
    lags[token] = min_index(position - start, in.width - 1);
  });
  return lags;
}

TWINRANK_DEVICE float input_at(const ConvInputs& in, Index token, Index channel) {
  return token < 0 ? load(in.halo, ((token + in.halo_tokens) * in.channels) + channel)
                   : load(in.x, (token * in.channels) + channel);
}

/// The weight is [channels, width], and its last tap multiplies the current token.
TWINRANK_DEVICE Index weight_index(const ConvInputs& in, Index lag, Index channel) {
  return (channel * in.width) + in.width - 1 - lag;
}

/// z, the output before SiLU: sequential FMAs from the oldest tap to the newest, plus the bias.
TWINRANK_DEVICE float pre_activation(const ConvInputs& in, const Index* lags, Index token,
                                     Index channel) {
  float chain = 0;
  for (Index lag = lags[token]; lag >= 0; --lag) {
    chain = portable::fma(load(in.weight, weight_index(in, lag, channel)),
                          input_at(in, token - lag, channel), chain);
  }
  return in.bias.data != nullptr ? chain + load(in.bias, channel) : chain;
}

/// The gradient of z. The forward pass does not save z, so this kernel recomputes it.
TypedPointer pre_activation_gradients(LaunchContext& context, const ConvInputs& in,
                                      const Index* lags, TypedPointer grad_y) {
  if (!in.silu) return grad_y;
  auto* grads = context.scratch<float>(in.tokens * in.channels);
  for_each_element(context, {in.tokens, in.channels}, [=] __device__(Index token, Index channel) {
    const Index i = (token * in.channels) + channel;
    grads[i] =
        load(grad_y, i) * portable::silu_derivative(pre_activation(in, lags, token, channel));
  });
  return {grads};
}

/// The gradients of x and the halo. Each input gathers from the outputs that read it, in ascending
/// order, so no atomics are needed.
void input_gradients(LaunchContext& context, const ConvInputs& in, const Index* lags,
                     TypedPointer grad_z, ConvGradients grads) {
  const MatrixShape inputs{in.halo_tokens + in.tokens, in.channels};
  for_each_element(context, inputs, [=] __device__(Index row, Index channel) {
    const Index source = row - in.halo_tokens;
    float chain = 0;
    for (Index token = max_index(source, 0); token < min_index(source + in.width, in.tokens);
         ++token) {
      if (token - source > lags[token]) continue;
      chain = portable::fma(load(in.weight, weight_index(in, token - source, channel)),
                            load(grad_z, (token * in.channels) + channel), chain);
    }
    if (source < 0) {
      store(grads.halo, (row * in.channels) + channel, chain);
    } else {
      store(grads.x, (source * in.channels) + channel, chain);
    }
  });
}

/// The gradients of the weight and the bias, which are dot products over tokens. This is a
/// deterministic split-K: one kernel sums each chain of 256 tokens in parallel, and a second adds
/// the chains in order. The bias is treated as one more tap, whose input is 1.
void parameter_gradients(LaunchContext& context, const ConvInputs& in, const Index* lags,
                         TypedPointer grad_z, ConvGradients grads) {
  const Index taps = in.width + (grads.bias.data != nullptr ? 1 : 0);
  const Index chain_count = divide_up(in.tokens, portable::kChainTerms);
  auto* chains = context.scratch<float>(chain_count * taps * in.channels);
  for_each_element(
      context, {chain_count * taps, in.channels}, [=] __device__(Index row, Index channel) {
        const Index lag = row % taps;
        const Index first = row / taps * portable::kChainTerms;
        float chain = 0;
        for (Index token = first; token < min_index(first + portable::kChainTerms, in.tokens);
             ++token) {
          if (lag < in.width && lag > lags[token]) continue;
          chain = portable::fma(lag < in.width ? input_at(in, token - lag, channel) : 1,
                                load(grad_z, (token * in.channels) + channel), chain);
        }
        chains[(row * in.channels) + channel] = chain;
      });
  for_each_element(context, {taps, in.channels}, [=] __device__(Index lag, Index channel) {
    float total = 0;
    for (Index chain = 0; chain < chain_count; ++chain) {
      total += chains[(((chain * taps) + lag) * in.channels) + channel];
    }
    if (lag < in.width) {
      store(grads.weight, weight_index(in, lag, channel), total);
    } else {
      store(grads.bias, channel, total);
    }
  });
}

}  // namespace

void convolve(LaunchContext& context, const ConvInputs& in, TypedPointer y) {
  const Index* lags = max_lags(context, in);
  for_each_element(context, {in.tokens, in.channels}, [=] __device__(Index token, Index channel) {
    const float sum = pre_activation(in, lags, token, channel);
    store(y, (token * in.channels) + channel, in.silu ? portable::silu(sum) : sum);
  });
}

void convolve_backward(LaunchContext& context, const ConvInputs& in, TypedPointer grad_y,
                       ConvGradients grads) {
  const Index* lags = max_lags(context, in);
  const TypedPointer grad_z = pre_activation_gradients(context, in, lags, grad_y);
  input_gradients(context, in, lags, grad_z, grads);
  parameter_gradients(context, in, lags, grad_z, grads);
}

}  // namespace twinrank::cuda::kernels
