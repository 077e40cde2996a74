// Neighbouring threads take neighbouring channels, and the caches serve the taps that tokens share.
// Tokens count from the shard's first, so the halo's are negative. A tap's *lag* is how far before
// its token it reads.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// For each token, the greatest lag that stays within its sequence.
const Index* greatest_lags(Queue& queue, const Convolution& in) {
  auto* lags = queue.scratch<Index>(in.tokens);
  for_each_index(queue, in.tokens, [=] __device__(Index token) {
    const Index position = in.first_token + token;
    const Index begun = count_leading(
        in.sequence_starts, [&](Index i) { return load_integer(in.cu_seqlens, i) <= position; });
    const Index start = begun == 0 ? 0 : most(load_integer(in.cu_seqlens, begun - 1), 0);
    lags[token] = least(position - start, in.width - 1);
  });
  return lags;
}

TWINRANK_DEVICE float input_at(const Convolution& in, Index token, Index channel) {
  return token < 0 ? load(in.halo, ((token + in.halo_tokens) * in.channels) + channel)
                   : load(in.x, (token * in.channels) + channel);
}

TWINRANK_DEVICE Index weight_index(const Convolution& in, Index lag, Index channel) {
  return (channel * in.width) + in.width - 1 - lag;
}

/// Before the activation.
TWINRANK_DEVICE float tap_sum(const Convolution& in, const Index* lags, Index token,
                              Index channel) {
  float chain = 0;
  for (Index lag = lags[token]; lag >= 0; --lag) {
    chain = portable::fma(load(in.weight, weight_index(in, lag, channel)),
                          input_at(in, token - lag, channel), chain);
  }
  return in.bias.data != nullptr ? chain + load(in.bias, channel) : chain;
}

/// The gradient of each `tap_sum`.
Typed sum_gradients(Queue& queue, const Convolution& in, const Index* lags, Typed grad_y) {
  if (!in.silu) return grad_y;
  auto* grads = queue.scratch<float>(in.tokens * in.channels);
  for_each_cell(queue, {in.tokens, in.channels}, [=] __device__(Index token, Index channel) {
    const Index i = (token * in.channels) + channel;
    grads[i] = load(grad_y, i) * portable::silu_slope(tap_sum(in, lags, token, channel));
  });
  return {grads};
}

void input_gradients(Queue& queue, const Convolution& in, const Index* lags, Typed grad_sums,
                     ConvGradients grads) {
  const Extent inputs{in.halo_tokens + in.tokens, in.channels};
  for_each_cell(queue, inputs, [=] __device__(Index row, Index channel) {
    const Index source = row - in.halo_tokens;
    float chain = 0;
    for (Index token = most(source, 0); token < least(source + in.width, in.tokens); ++token) {
      if (token - source > lags[token]) continue;
      chain = portable::fma(load(in.weight, weight_index(in, token - source, channel)),
                            load(grad_sums, (token * in.channels) + channel), chain);
    }
    if (source < 0) {
      store(grads.halo, (row * in.channels) + channel, chain);
    } else {
      store(grads.x, (source * in.channels) + channel, chain);
    }
  });
}

/// The chains over tokens run side by side, and a second kernel adds them in order. The bias counts
/// as one more tap, whose input is 1.
void parameter_gradients(Queue& queue, const Convolution& in, const Index* lags, Typed grad_sums,
                         ConvGradients grads) {
  const Index taps = in.width + (grads.bias.data != nullptr ? 1 : 0);
  const Index stretches = divide_up(in.tokens, portable::kChainTerms);
  auto* chains = queue.scratch<float>(stretches * taps * in.channels);
  for_each_cell(queue, {stretches * taps, in.channels}, [=] __device__(Index row, Index channel) {
    const Index lag = row % taps;
    const Index first = row / taps * portable::kChainTerms;
    float chain = 0;
    for (Index token = first; token < least(first + portable::kChainTerms, in.tokens); ++token) {
      if (lag < in.width && lag > lags[token]) continue;
      chain = portable::fma(lag < in.width ? input_at(in, token - lag, channel) : 1,
                            load(grad_sums, (token * in.channels) + channel), chain);
    }
    chains[(row * in.channels) + channel] = chain;
  });
  for_each_cell(queue, {taps, in.channels}, [=] __device__(Index lag, Index channel) {
    float total = 0;
    for (Index stretch = 0; stretch < stretches; ++stretch) {
      total += chains[(((stretch * taps) + lag) * in.channels) + channel];
    }
    if (lag < in.width) {
      store(grads.weight, weight_index(in, lag, channel), total);
    } else {
      store(grads.bias, channel, total);
    }
  });
}

}  // namespace

void convolve(Queue& queue, const Convolution& in, Typed y) {
  const Index* lags = greatest_lags(queue, in);
  for_each_cell(queue, {in.tokens, in.channels}, [=] __device__(Index token, Index channel) {
    const float sum = tap_sum(in, lags, token, channel);
    store(y, (token * in.channels) + channel, in.silu ? portable::silu(sum) : sum);
  });
}

void convolve_backward(Queue& queue, const Convolution& in, Typed grad_y, ConvGradients grads) {
  const Index* lags = greatest_lags(queue, in);
  const Typed grad_sums = sum_gradients(queue, in, lags, grad_y);
  input_gradients(queue, in, lags, grad_sums, grads);
  parameter_gradients(queue, in, lags, grad_sums, grads);
}

}  // namespace twinrank::cuda::kernels
