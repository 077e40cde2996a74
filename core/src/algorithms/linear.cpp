// Linear layers: a local one, and a column-parallel one that all-gathers its input along the
// sequence, as in Megatron's sequence parallelism. n is the group's size.

#include "twinrank/core/algorithms/linear.h"

#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

/// Flattens [..., features] to [rows, features].
Tensor as_rows(const Tensor& x) {
  return reshape(x, {x.shape().elements_between(0, x.shape().axes() - 1), x.dim(-1)});
}

/// The rows of `count` ranks' shards from index `first`. The rank's own shard is taken from `own`,
/// so that its GEMM need not wait for the all-gather.
Tensor rows_of_shards(const Group& group, const Tensor& own, const Tensor& gathered,
                      std::int64_t first, std::int64_t count) {
  return as_rows(first == group.index() ? own : slice(gathered, /*axis=*/0, first, count));
}

/// Calls `apply(first, count)` for the rank's own shard, and then once for the earlier ranks'
/// shards and once for the later ranks'. Each shard gives `shard_result` [batch, seq, outputs], and
/// the results are joined along the sequence.
Tensor apply_to_all_shards(const Group& group, const Shape& shard_result, const auto& apply) {
  const auto part = [&](std::int64_t first, std::int64_t count) {
    return reshape(apply(first, count), shard_result.with_leading(count));
  };
  const int self = group.index();
  std::vector<Tensor> parts = {part(self, 1)};
  if (self > 0) parts.insert(parts.begin(), part(0, self));
  if (self + 1 < group.size()) parts.push_back(part(self + 1, group.size() - self - 1));
  const Tensor by_rank = concat(parts, 0);
  // Frees the parts before the transpose from [n, batch, seq, ...] to [batch, n, seq, ...].
  parts.clear();
  return reshape(swap_leading_axes(by_rank), shard_result.with(1, group.size() * shard_result[1]));
}

/// Gives each row a copy of a tensor's one scale, so that one GEMM can take several ranks' shards.
Float8Tensor with_scales_by_row(const Float8Tensor& x) {
  if (x.scaling() != Scaling::tensorwise) return x;
  const Shape by_row = scales_shape(x.values().shape(), Scaling::rowwise);
  return {x.values(), reshape(repeat(x.scales(), by_row.elements()), by_row), Scaling::rowwise};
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
  const Tensor gathered = group.all_gather(x);
  const auto apply = [&](std::int64_t first, std::int64_t count) {
    return linear(layer, rows_of_shards(group, x, gathered, first, count));
  };
  return {apply_to_all_shards(group, x.shape().with(-1, layer.weight.dim(0)), apply), gathered};
}

Tensor all_gather_scaled_matmul(const Group& group, const Float8Tensor& x,
                                const Float8Tensor& weight, const ScaledMatmulOptions& options) {
  if (x.scaling() == Scaling::blockwise_128x128) {
    internal::refuse(
        "x has scales for blocks of 128 x 128, which the ranks' shards would cut; use "
        "blockwise_1x128");
  }
  const Float8Tensor shard = with_scales_by_row(x);
  const Tensor values = group.all_gather(shard.values());
  const Tensor scales = group.all_gather(shard.scales());
  const auto apply = [&](std::int64_t first, std::int64_t count) {
    const Float8Tensor rows(rows_of_shards(group, shard.values(), values, first, count),
                            rows_of_shards(group, shard.scales(), scales, first, count),
                            shard.scaling());
    return scaled_matmul(rows, weight, options);
  };
  return apply_to_all_shards(group, x.values().shape().with(-1, weight.values().dim(0)), apply);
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
