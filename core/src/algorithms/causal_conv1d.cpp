// Context-parallel causal conv1d. Each rank needs the width - 1 tokens before its shard (its halo),
// and gets them from the preceding ranks by point-to-point messages.

#include "twinrank/core/algorithms/causal_conv1d.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

/// Entry i is how many of its last tokens a rank sends to the rank i + 1 places after it. `tokens`
/// is the size of a shard. There are several entries only if a shard has fewer than width - 1
/// tokens.
std::vector<std::int64_t> halo_sizes(const Group& group, std::int64_t tokens,
                                     const ConvLayer& layer) {
  std::vector<std::int64_t> sizes;
  for (std::int64_t needed = layer.weight.dim(-1) - 1;
       needed > 0 && tokens > 0 && std::ssize(sizes) + 1 < group.size(); needed -= tokens) {
    sizes.push_back(std::min(needed, tokens));
  }
  return sizes;
}

}  // namespace

CausalConv1dForward causal_conv1d_forward(const Group& group, const Tensor& x,
                                          const Tensor& cu_seqlens, const ConvLayer& layer) {
  const std::int64_t tokens = x.dim(0);
  const std::vector<std::int64_t> sizes = halo_sizes(group, tokens, layer);
  std::vector<Send> sends;
  std::vector<Receive> receives;
  // The farthest rank comes first, so that concatenating the receives puts the halo in token order.
  for (auto distance = static_cast<int>(sizes.size()); distance >= 1; --distance) {
    const std::int64_t count = sizes[distance - 1];
    if (group.index() + distance < group.size()) {
      sends.push_back({group.index() + distance, slice(x, 0, tokens - count, count)});
    }
    if (distance <= group.index()) {
      receives.push_back({group.index() - distance, {x.dtype(), x.shape().with(0, count)}});
    }
  }
  const std::vector<Tensor> halo_parts = group.exchange(sends, receives);
  ConvShard shard{.x = x,
                  .first_token = group.index() * tokens,
                  .halo = halo_parts.empty() ? slice(x, /*axis=*/0, /*begin=*/0, /*length=*/0)
                                             : concat(halo_parts, /*axis=*/0),
                  .cu_seqlens = cu_seqlens};
  Tensor y = convolve(shard, layer);
  return {std::move(y), std::move(shard)};
}

CausalConv1dGradients causal_conv1d_backward(const Group& group, const Tensor& grad_y,
                                             const ConvLayer& layer, const ConvShard& saved) {
  const std::int64_t tokens = saved.x.dim(0);
  const std::vector<std::int64_t> sizes = halo_sizes(group, tokens, layer);
  ConvGradients grads = convolve_backward(grad_y, saved, layer);
  std::vector<Send> sends;
  std::vector<Receive> receives;
  // The forward exchange in reverse: each part of the halo's gradient goes back to its owner. The
  // nearest rank owns the halo's last tokens, so the parts are cut from the end.
  std::int64_t unsent = grads.halo.dim(0);
  for (int distance = 1; distance <= std::ssize(sizes); ++distance) {
    const std::int64_t count = sizes[distance - 1];
    if (distance <= group.index()) {
      unsent -= count;
      sends.push_back({group.index() - distance, slice(grads.halo, 0, unsent, count)});
    }
    if (group.index() + distance < group.size()) {
      receives.push_back(
          {group.index() + distance, {DType::float32, saved.x.shape().with(0, count)}});
    }
  }
  const std::vector<Tensor> returned = group.exchange(sends, receives);
  if (!returned.empty()) {
    // The nearest rank's part is the longest, and every part ends at this shard's last token. The
    // parts are summed in float32 first, so that adding them to grad_x rounds only once.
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
