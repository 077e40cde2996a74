// Ulysses attention on n ranks. All-to-alls turn sequence shards of q, k and v into head shards,
// each rank runs attention on the whole sequence for its heads, and an all-to-all turns the output
// back into sequence shards.

#include "twinrank/core/algorithms/ulysses_attention.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "attention_spec.h"
#include "twinrank/core/algorithms/sequence_parallel.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

/// From [batch, seq / n, heads, head_dim] to [batch, seq, heads / n, head_dim].
constexpr Reshard kToHeads{.scatter_axis = 2, .gather_axis = 1};

/// Repeats each head in place, like torch.repeat_interleave along the head axis.
Tensor repeat_heads(const Tensor& x, std::int64_t repeats) {
  return reshape(concat(std::vector(repeats, x), -1), x.shape().with(2, x.dim(2) * repeats));
}

/// Reshards a float32 gradient by sequence again, and sums over the repeats of each head. Without
/// repeats the gradient is rounded before the all-to-all, which then moves fewer bytes.
Tensor return_gradient(const Group& group, const Tensor& grad, std::int64_t repeats, DType dtype) {
  if (repeats == 1) return reshard(group, convert(grad, dtype), kToHeads.inverse());
  const std::int64_t head_dim = grad.dim(3);
  Tensor copies = reshard(group, grad, kToHeads.inverse());
  // A head's repeats are adjacent, so this shape lays them side by side along the last axis.
  copies =
      reshape(copies, copies.shape().with(2, copies.dim(2) / repeats).with(3, repeats * head_dim));
  Tensor sum = slice(copies, 3, 0, head_dim);
  for (std::int64_t i = 1; i < repeats; ++i) {
    sum = add(std::move(sum), slice(copies, 3, i * head_dim, head_dim));
  }
  return convert(sum, dtype);
}

/// The sinks of this rank's `heads` heads, or an empty tensor if there are no sinks.
Tensor local_sinks(const Group& group, const Tensor& sinks, std::int64_t heads) {
  if (!sinks) return {};
  if (sinks.shape() != Shape{heads * group.size()}) {
    internal::refuse("sinks is {}, but q has {} heads; give one sink for each head", sinks.type(),
                     heads * group.size());
  }
  return slice(sinks, 0, group.index() * heads, heads);
}

/// Spreads the gradient of `local_sinks` over all heads, with zeros for the other ranks' heads.
Tensor among_all_heads(const Group& group, const Tensor& grad) {
  const std::int64_t heads = grad.dim(0);
  const std::int64_t earlier = group.index() * heads;
  const std::int64_t others = (group.size() - 1) * heads;
  return gather_segments(pad(grad, 0, others), std::array{heads, earlier, others - earlier},
                         std::array<std::int64_t, 3>{1, 0, 2});
}

AttentionLayerGradients backward_as(const internal::AttentionSpec& spec, const Group& group,
                                    const Tensor& sinks, const Tensor& grad_out,
                                    const UlyssesSaved& saved) {
  const Tensor dout = reshard(group, grad_out, kToHeads);
  const AttentionQueries queries{saved.q, dout, saved.result.softmax_lse,
                                 attention_delta(dout, saved.result.out)};
  const AttentionGradients local = internal::attend_backward_as(spec, queries, saved.k, saved.v);
  const DType dtype = saved.q.dtype();
  AttentionLayerGradients grads{return_gradient(group, local.dq, /*repeats=*/1, dtype),
                                return_gradient(group, local.dk, saved.kv_repeats, dtype),
                                return_gradient(group, local.dv, saved.kv_repeats, dtype)};
  if (sinks) {
    grads.sinks = among_all_heads(
        group, internal::sinks_backward(local_sinks(group, sinks, saved.q.dim(2)), queries));
  }
  return grads;
}

}  // namespace

UlyssesAttention::UlyssesAttention(const Group& group, AttentionConfig config, Tensor sinks)
    : group_(group), config_(std::move(config)), sinks_(std::move(sinks)) {}

UlyssesForward UlyssesAttention::forward(const Tensor& q, const Tensor& k, const Tensor& v,
                                         bool save_for_backward) const {
  const internal::AttentionSpec spec =
      whole_sequence_spec(config_, q, group_.size() * std::max(q.dim(1), k.dim(1)));
  // The fewest repeats that make the number of KV heads a multiple of the group's size.
  const std::int64_t repeats = group_.size() / std::gcd(group_.size(), k.dim(2));
  UlyssesSaved saved{.q = reshard(group_, q, kToHeads),
                     .k = reshard(group_, repeat_heads(k, repeats), kToHeads),
                     .v = reshard(group_, repeat_heads(v, repeats), kToHeads),
                     .options = {spec.scores.scale, {.causal = config_.causal()}},
                     .kv_repeats = repeats};
  // The backward pass computes dot(dout, v) - dot(dout, out), which can cancel. So `out` is saved
  // in float32, where its rounding error is negligible.
  saved.result = internal::finish_with_sinks(internal::attend_as(spec, saved.q, saved.k, saved.v),
                                             local_sinks(group_, sinks_, saved.q.dim(2)),
                                             save_for_backward ? DType::float32 : q.dtype());
  Tensor out = reshard(group_, convert(saved.result.out, q.dtype()), kToHeads.inverse());
  return {std::move(out), save_for_backward ? std::move(saved) : UlyssesSaved{}};
}

AttentionLayerGradients UlyssesAttention::backward(const Tensor& grad_out,
                                                   const UlyssesSaved& saved) const {
  return backward_as(
      whole_sequence_spec(config_, saved.q, std::max(saved.q.dim(1), saved.k.dim(1))), group_,
      sinks_, grad_out, saved);
}

UlyssesForward ulysses_attention_forward(const Group& group, const Tensor& q, const Tensor& k,
                                         const Tensor& v, const UlyssesOptions& options) {
  const AttentionConfig config =
      AttentionConfig().causal(options.causal).softmax_scale(options.softmax_scale);
  return UlyssesAttention(group, config).forward(q, k, v, options.save_for_backward);
}

AttentionGradients ulysses_attention_backward(const Group& group, const Tensor& grad_out,
                                              const UlyssesSaved& saved) {
  const AttentionLayerGradients grads =
      backward_as(internal::AttentionSpec::of(saved.options), group, /*sinks=*/{}, grad_out, saved);
  return {grads.q, grads.k, grads.v};
}

}  // namespace twinrank
