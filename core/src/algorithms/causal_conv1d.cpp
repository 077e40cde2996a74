#include "twinrank/core/algorithms/causal_conv1d.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

/// How many of its last tokens a rank lends to the rank 1, 2, ... places after it.
std::vector<std::int64_t> lent_tokens(const Group& group, std::int64_t tokens,
                                      const ConvLayer& layer) {
  std::vector<std::int64_t> lent;
  for (std::int64_t needed = layer.weight.dim(-1) - 1;
       needed > 0 && tokens > 0 && std::ssize(lent) + 1 < group.size(); needed -= tokens) {
    lent.push_back(std::min(needed, tokens));
  }
  return lent;
}

}  // namespace

CausalConv1dForward causal_conv1d_forward(const Group& group, const Tensor& x,
                                          const Tensor& cu_seqlens, const ConvLayer& layer) {
  const std::int64_t tokens = x.dim(0);
  const std::vector<std::int64_t> lent = lent_tokens(group, tokens, layer);
  std::vector<Send> sends;
  std::vector<Receive> receives;
  // Farthest first, which is the order of the halo's tokens.
  for (auto distance = static_cast<int>(lent.size()); distance >= 1; --distance) {
    const std::int64_t count = lent[distance - 1];
    if (group.index() + distance < group.size()) {
      sends.push_back({group.index() + distance, slice(x, 0, tokens - count, count)});
    }
    if (distance <= group.index()) {
      receives.push_back({group.index() - distance, {x.dtype(), x.shape().with(0, count)}});
    }
  }
  const std::vector<Tensor> borrowed = group.exchange(sends, receives);
  ConvShard shard{x, group.index() * tokens,
                  borrowed.empty() ? slice(x, 0, 0, 0) : concat(borrowed, 0), cu_seqlens};
  Tensor y = convolve(shard, layer);
  return {std::move(y), std::move(shard)};
}

CausalConv1dGradients causal_conv1d_backward(const Group& group, const Tensor& grad_y,
                                             const ConvLayer& layer, const ConvShard& saved) {
  const std::int64_t tokens = saved.x.dim(0);
  const std::vector<std::int64_t> lent = lent_tokens(group, tokens, layer);
  ConvGradients grads = convolve_backward(grad_y, saved, layer);
  std::vector<Send> sends;
  std::vector<Receive> receives;
  std::int64_t unsent = grads.halo.dim(0);
  for (int distance = 1; distance <= std::ssize(lent); ++distance) {
    const std::int64_t count = lent[distance - 1];
    if (distance <= group.index()) {
      sends.push_back({group.index() - distance, slice(grads.halo, 0, unsent -= count, count)});
    }
    if (group.index() + distance < group.size()) {
      receives.push_back(
          {group.index() + distance, {DType::float32, saved.x.shape().with(0, count)}});
    }
  }
  const std::vector<Tensor> returned = group.exchange(sends, receives);
  if (!returned.empty()) {
    // The nearest rank borrowed the most. The others join its gradient in float32, before rounding.
    Tensor tail = returned.front();
    const std::int64_t tail_tokens = tail.dim(0);
    for (const Tensor& part : std::span(returned).subspan(1)) {
      tail = add_to_rows(std::move(tail), tail_tokens - part.dim(0), part);
    }
    grads.x = add_to_rows(std::move(grads.x), tokens - tail_tokens, tail);
  }
  return {grads.x, grads.weight, grads.bias};
}

}  // namespace twinrank
