// The weighted sum of each token's rows in an MoE, and its backward pass. A *choice* is one of a
// token's top-k experts. docs/arithmetic.md fixes the order of each sum.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

// One thread sums each output element, by sequential FMAs from the token's best expert to its
// worst.
void combine(LaunchContext& context, const CombineInputs& in, TypedPointer out) {
  for_each_element(context, {in.tokens, in.width}, [=] __device__(Index token, Index column) {
    float chain = 0;
    for (Index choice = token * in.top_k; choice < (token + 1) * in.top_k; ++choice) {
      const Index row = in.positions[choice];
      if (!in_range(row, in.row_count)) continue;
      chain = portable::fma(in.weights != nullptr ? in.weights[choice] : 1,
                            load(in.rows, (row * in.width) + column), chain);
    }
    store(out, (token * in.width) + column, chain);
  });
}

// One warp handles each pair of a token and one of its experts.
void combine_backward(LaunchContext& context, const CombineInputs& in, TypedPointer grad_out,
                      TypedPointer grad_rows, float* grad_weights) {
  for_each_row_by_warp(context, in.tokens * in.top_k, [=] __device__(Index choice, Index lane) {
    const Index row = in.positions[choice];
    if (!in_range(row, in.row_count)) {
      if (lane == 0) grad_weights[choice] = 0;
      return;
    }
    const TypedPointer grad = offset_by(grad_out, choice / in.top_k * in.width);
    for (Index d = lane; d < in.width; d += kWarpLanes) {
      store(grad_rows, (row * in.width) + d, load(grad, d) * in.weights[choice]);
    }
    const float product = warp_dot(in.width, static_cast<int>(lane), [&](Index d) {
      return Factors{load(grad, d), load(in.rows, (row * in.width) + d)};
    });
    if (lane == 0) store(grad_weights, choice, product);
  });
}

}  // namespace twinrank::cuda::kernels
