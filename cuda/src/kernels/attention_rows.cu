// Attention's small kernels, which need no tiles and serve every arithmetic: the softmax's final
// division, delta, and the sinks' gradient.

#include "kernels/attention_layout.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// Maps a row of the output, viewed as [batch * queries * heads, width], to its statistics' index.
TWINRANK_DEVICE Index statistic_of_vector(const AttentionSizes& sizes, Index vector) {
  const Index token = vector / sizes.heads;
  return statistic_index(sizes, token / sizes.queries, vector % sizes.heads, token % sizes.queries);
}

Index vectors_in(const AttentionSizes& sizes) { return sizes.batch * sizes.queries * sizes.heads; }

}  // namespace

void finish_attention(LaunchContext& context, AttentionSizes sizes, SoftmaxState state,
                      TypedPointer sinks, TypedPointer out, float* softmax_lse) {
  for_each_row_by_warp(context, vectors_in(sizes), [=] __device__(Index vector, Index lane) {
    const Index statistic = statistic_of_vector(sizes, vector);
    internal::SoftmaxWithSink row{state.max[statistic], state.sum[statistic], /*rescale=*/1};
    if (sinks.data != nullptr) {
      row = internal::SoftmaxWithSink::of(row.max, row.sum, load(sinks, vector % sizes.heads));
    }
    if (lane == 0) store(softmax_lse, statistic, row.max + portable::log(row.sum));
    for (Index d = lane; d < sizes.head_dim; d += kWarpLanes) {
      const float output = state.weighted_values[(vector * sizes.head_dim) + d] * row.rescale;
      // The sum is 0 for a query that saw no key.
      store(out, (vector * sizes.head_dim) + d, row.sum == 0 ? output : output / row.sum);
    }
  });
}

void attention_delta(LaunchContext& context, AttentionSizes sizes, TypedPointer dout,
                     TypedPointer out, float* delta) {
  for_each_index(context, vectors_in(sizes), [=] __device__(Index vector) {
    const Index first = vector * sizes.head_dim;
    store(delta, statistic_of_vector(sizes, vector), dot(sizes.head_dim, [&](Index d) {
            return Factors{load(dout, first + d), load(out, first + d)};
          }));
  });
}

// A sink has the probability exp(sink - LSE) and no value, so its dS is that probability times
// (0 - delta).
void sinks_backward(LaunchContext& context, const SinksBackward& operands) {
  for_each_row_by_warp(context, operands.heads, [op = operands] __device__(Index head, Index lane) {
    const AttentionSizes sizes{op.batch, op.queries, op.heads};
    const float sink = load(op.sinks, head);
    const float sum = warp_dot(op.batch * op.queries, static_cast<int>(lane), [&](Index token) {
      const Index i = statistic_index(sizes, token / op.queries, head, token % op.queries);
      return Factors{portable::exp(sink - op.softmax_lse[i]), op.delta[i]};
    });
    if (lane == 0) store(op.grad_sinks, head, -sum);
  });
}

}  // namespace twinrank::cuda::kernels
