// Ulysses attention on n ranks. All-to-alls turn sequence shards of q, k and v into head shards,
// each rank runs attention on the whole sequence for its heads, and an all-to-all turns the output
// back into sequence shards.

#include "twinrank/core/algorithms/ulysses_attention.h"

#include <numeric>
#include <utility>
#include <vector>

#include "twinrank/core/algorithms/sequence_parallel.h"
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

}  // namespace

UlyssesForward ulysses_attention_forward(const Group& group, const Tensor& q, const Tensor& k,
                                         const Tensor& v, const UlyssesOptions& options) {
  // The fewest repeats that make the number of KV heads a multiple of the group's size.
  const std::int64_t repeats = group.size() / std::gcd(group.size(), k.dim(2));
  UlyssesSaved saved{.q = reshard(group, q, kToHeads),
                     .k = reshard(group, repeat_heads(k, repeats), kToHeads),
                     .v = reshard(group, repeat_heads(v, repeats), kToHeads),
                     .options = {options.softmax_scale.value_or(default_softmax_scale(q.dim(-1))),
                                 {.causal = options.causal}},
                     .kv_repeats = repeats};
  // The backward pass computes dot(dout, v) - dot(dout, out), which can cancel. So `out` is saved
  // in float32, where its rounding error is negligible.
  saved.result = finish_attention(attend(saved.q, saved.k, saved.v, saved.options),
                                  options.save_for_backward ? DType::float32 : q.dtype());
  Tensor out = reshard(group, convert(saved.result.out, q.dtype()), kToHeads.inverse());
  return {std::move(out), options.save_for_backward ? std::move(saved) : UlyssesSaved{}};
}

AttentionGradients ulysses_attention_backward(const Group& group, const Tensor& grad_out,
                                              const UlyssesSaved& saved) {
  const Tensor dout = reshard(group, grad_out, kToHeads);
  const AttentionQueries queries{saved.q, dout, saved.result.softmax_lse,
                                 attention_delta(dout, saved.result.out)};
  const AttentionGradients grads = attend_backward(queries, saved.k, saved.v, saved.options);
  const DType dtype = saved.q.dtype();
  return {return_gradient(group, grads.dq, /*repeats=*/1, dtype),
          return_gradient(group, grads.dk, saved.kv_repeats, dtype),
          return_gradient(group, grads.dv, saved.kv_repeats, dtype)};
}

}  // namespace twinrank
