// Linear layers: a local one, and a column-parallel one that all-gathers its input along the
// sequence, as in Megatron's sequence parallelism. n is the group's size.

#include "twinrank/core/algorithms/linear.h"

#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

/// Flattens [..., features] to [rows, features].
Tensor as_rows(const Tensor& x) {
  return reshape(x, {x.shape().elements_between(0, x.shape().axes() - 1), x.dim(-1)});
}

}  // namespace

Tensor linear(const Linear& layer, const Tensor& x, const std::vector<std::int64_t>& group_rows) {
  return matmul(x, layer.weight,
                {.transpose_b = true, .bias = layer.bias, .group_rows = group_rows});
}

Linear linear_weight_gradients(const Linear& layer, const Tensor& x, const Tensor& grad_y,
                               const std::vector<std::int64_t>& group_rows) {
  return {matmul(grad_y, x,
                 {.transpose_a = true, .dtype = layer.weight.dtype(), .group_rows = group_rows}),
          layer.bias ? convert(sum_rows(grad_y, group_rows), layer.bias.dtype()) : Tensor{}};
}

AllGatherLinearForward all_gather_linear_forward(const Group& group, const Tensor& x,
                                                 const Linear& layer) {
  const std::int64_t outputs = layer.weight.dim(0);
  const auto apply = [&](const Tensor& shards) {
    return reshape(linear(layer, as_rows(shards)), shards.shape().with(-1, outputs));
  };
  const Tensor gathered = group.all_gather(x);
  // The rank's own shard is multiplied first, because that GEMM need not wait for the all-gather.
  // The earlier ranks' shards and the later ranks' shards then take one GEMM each.
  const int self = group.index();
  std::vector<Tensor> parts = {apply(reshape(x, x.shape().with_leading(1)))};
  if (self > 0) parts.insert(parts.begin(), apply(slice(gathered, /*axis=*/0, /*begin=*/0, self)));
  if (self + 1 < group.size()) {
    parts.push_back(apply(slice(gathered, 0, self + 1, group.size() - self - 1)));
  }
  const Tensor by_rank = concat(parts, 0);
  // Frees the parts before the transpose from [n, batch, seq, ...] to [batch, n, seq, ...].
  parts.clear();
  return {reshape(swap_leading_axes(by_rank), {x.dim(0), group.size() * x.dim(1), outputs}),
          gathered};
}

AllGatherLinearGradients all_gather_linear_backward(const Group& group, const Tensor& grad_y,
                                                    const Linear& layer, const Tensor& gathered) {
  // Transposes grad_y from [batch, n, seq, outputs] to [n, batch, seq, outputs], which is the order
  // of `gathered` and the order that the reduce-scatter splits.
  const Shape by_batch{gathered.dim(1), group.size(), gathered.dim(2), grad_y.dim(-1)};
  const Tensor grad_rows = as_rows(swap_leading_axes(reshape(grad_y, by_batch)));
  // The reduce-scatter is queued before the weight gradients, so that the two overlap.
  const Tensor grad_x =
      group.reduce_scatter(reshape(matmul(grad_rows, layer.weight), gathered.shape()));
  return {grad_x, linear_weight_gradients(layer, as_rows(gathered), grad_rows)};
}

}  // namespace twinrank
