// Checks the operands of the causal conv1d operations, and queues them.

#include "twinrank/core/convolution.h"

#include <algorithm>
#include <utility>

#include "engine/call.h"

namespace twinrank {
namespace {

using internal::Call;

/// Checks the operands that the forward and backward passes share. The values of `cu_seqlens` are
/// not known yet, so the kernel checks their order.
op::ConvInputs use_inputs(Call& call, const ConvShard& shard, const ConvLayer& layer) {
  call.require_float("x", shard.x);
  call.require_axes("x", shard.x, 2);
  call.require_axes("the weight", layer.weight, 2);
  const std::int64_t channels = shard.x.dim(1);
  const std::int64_t width = layer.weight.dim(1);
  call.require_float("the weight", layer.weight, {channels, width});
  call.require(width >= 1, "the weight is {}, but needs a width of 1 or more", layer.weight.type());
  call.require(shard.first_token >= 0 && shard.first_token <= Shape::kMaxElements,
               "first_token is {}; use 0 to 2^52", shard.first_token);
  // The halo is the width - 1 tokens before the shard, or fewer if fewer tokens precede the shard.
  call.require_type("the halo", shard.halo,
                    {shard.x.dtype(), {std::min(width - 1, shard.first_token), channels}});
  if (layer.bias) call.require_float("the bias", layer.bias, {channels});
  call.require_integers("cu_seqlens", shard.cu_seqlens);
  return {.first_token = shard.first_token,
          .silu = layer.activation == Activation::silu,
          .halo = call.use(shard.halo),
          .x = call.use(shard.x),
          .weight = call.use(layer.weight),
          .bias = call.use(layer.bias),
          .cu_seqlens = call.use(shard.cu_seqlens)};
}

}  // namespace

Tensor convolve(const ConvShard& shard, const ConvLayer& layer, Site site) {
  Call call("convolve", shard.x, site);
  op::ConvInputs inputs = use_inputs(call, shard, layer);
  Tensor y = call.allocate(shard.x.type());
  call.submit(op::CausalConv{std::move(inputs), call.use(y)});
  return y;
}

ConvGradients convolve_backward(const Tensor& grad_y, const ConvShard& shard,
                                const ConvLayer& layer, Site site) {
  Call call("convolve_backward", grad_y, site);
  op::ConvInputs inputs = use_inputs(call, shard, layer);
  call.require_type("grad_y", grad_y, shard.x.type());
  ConvGradients grads{call.allocate({DType::float32, shard.halo.shape()}),
                      call.allocate(shard.x.type()), call.allocate(layer.weight.type()),
                      layer.bias ? call.allocate(layer.bias.type()) : Tensor{}};
  call.submit(op::CausalConvBackward{std::move(inputs), call.use(grad_y), call.use(grads.halo),
                                     call.use(grads.x), call.use(grads.weight),
                                     call.use(grads.bias)});
  return grads;
}

}  // namespace twinrank
