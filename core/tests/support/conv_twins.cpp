// The twins of the causal conv1d. A twin is a naive scalar implementation that every back end must
// match bit for bit, so the order of each sum below is part of the contract. docs/arithmetic.md
// defines that order.

#include "support/twin_steps.h"
#include "support/twins.h"

namespace twinrank::twin {
namespace {

/// The inputs of one shard. Token indices count from the shard's start, so the halo (the tokens
/// just before the shard) has negative indices. `d` is a channel.
class Conv {
 public:
  Conv(const Arrays& in, std::int64_t first_token)
      : tokens(in.at("x").shape()[0]),
        channels(in.at("x").shape()[1]),
        width(in.at("weight").shape()[1]),
        halo(in.at("halo").shape()[0]),
        first_token_(first_token),
        starts_(in.at("cu_seqlens").integers()),
        x_(values_of(in.at("halo"))),
        weight_(values_of(in.at("weight"))),
        bias_(values_if_given(in, "bias")) {
    const Values own = values_of(in.at("x"));
    x_.insert(x_.end(), own.begin(), own.end());
  }

  float x(std::int64_t token, std::int64_t d) const { return x_[((token + halo) * channels) + d]; }
  /// The weight with which `token` reads `source`.
  float weight(std::int64_t token, std::int64_t source, std::int64_t d) const {
    return weight_[(d * width) + width - 1 - (token - source)];
  }

  /// The earliest token that `token` reads, which is never before the start of its sequence.
  std::int64_t first_source(std::int64_t token) const {
    std::int64_t source = token - width + 1;
    for (const std::int64_t start : starts_) {
      if (start - first_token_ <= token) source = std::max(source, start - first_token_);
    }
    return source;
  }

  float pre_activation(std::int64_t token, std::int64_t d) const {
    const float taps = fma_chain(first_source(token), token + 1, [&](std::int64_t s) {
      return std::pair(weight(token, s, d), x(s, d));
    });
    return bias_.empty() ? taps : taps + bias_[d];
  }

  std::int64_t tokens, channels, width, halo;

 private:
  std::int64_t first_token_;
  std::vector<std::int64_t> starts_;
  Values x_, weight_, bias_;
};

}  // namespace

Array convolve(const Arrays& in, std::int64_t first_token, bool silu) {
  const Conv conv(in, first_token);
  Values y(conv.tokens * conv.channels);
  for (std::int64_t i = 0; i < std::ssize(y); ++i) {
    const float sum = conv.pre_activation(i / conv.channels, i % conv.channels);
    y[i] = silu ? portable::silu(sum) : sum;
  }
  return rounded_array(in.at("x").type(), y);
}

Arrays convolve_backward(const Arrays& in, std::int64_t first_token, bool silu) {
  const Conv conv(in, first_token);
  const Values grad_y = values_of(in.at("grad_y"));
  Values grad_x((conv.halo + conv.tokens) * conv.channels);
  Values grad_weight(conv.channels * conv.width);
  Values grad_bias(conv.channels);
  for (std::int64_t d = 0; d < conv.channels; ++d) {
    // The weight and bias gradients are dot products over the tokens, so they start a new partial
    // sum every kTermsPerChain tokens. Each token's own gradient is one unbroken sum.
    for (std::int64_t first = 0; first < conv.tokens; first += kTermsPerChain) {
      Values weight_partials(conv.width);
      float bias_partial = 0;
      for (std::int64_t t = first; t < std::min(first + kTermsPerChain, conv.tokens); ++t) {
        // The gradient of the pre-activation.
        const float grad = grad_y[(t * conv.channels) + d] *
                           (silu ? portable::silu_derivative(conv.pre_activation(t, d)) : 1);
        bias_partial += grad;
        for (std::int64_t s = conv.first_source(t); s <= t; ++s) {
          float& weight_grad = weight_partials[conv.width - 1 - (t - s)];
          float& source_grad = grad_x[((s + conv.halo) * conv.channels) + d];
          weight_grad = std::fma(conv.x(s, d), grad, weight_grad);
          source_grad = std::fma(conv.weight(t, s, d), grad, source_grad);
        }
      }
      for (std::int64_t k = 0; k < conv.width; ++k) {
        grad_weight[(d * conv.width) + k] += weight_partials[k];
      }
      grad_bias[d] += bias_partial;
    }
  }
  // `grad_x` holds the halo's tokens, and then the shard's own.
  const auto own = grad_x.begin() + (conv.halo * conv.channels);
  Arrays grads{
      {"halo", rounded_array({DType::float32, in.at("halo").shape()}, {grad_x.begin(), own})},
      {"x", rounded_array(in.at("x").type(), {own, grad_x.end()})},
      {"weight", rounded_array(in.at("weight").type(), grad_weight)}};
  if (in.contains("bias")) grads.emplace("bias", rounded_array(in.at("bias").type(), grad_bias));
  return grads;
}

}  // namespace twinrank::twin
