#pragma once

// Linear layers: a local one, and the column-parallel one that sequence parallelism uses.

#include <cstdint>
#include <vector>

#include "twinrank/core/float8.h"
#include "twinrank/core/group.h"

namespace twinrank {

/// y = x weight^T + bias, as in torch.nn.Linear. The weight is [outputs, inputs], and the bias is
/// optional.
struct Linear {
  Tensor weight;
  Tensor bias;
};

/// `x` is [rows, inputs]. With `group_rows` this is a grouped GEMM, as for an MoE's experts: group
/// i is the next group_rows[i] rows of `x`, and the weight and bias have a leading axis with an
/// entry per group.
Tensor linear(const Linear& layer, const Tensor& x,
              const std::vector<std::int64_t>& group_rows = {});

/// The gradients of the weight and the bias (wgrad), each in the type of its parameter.
Linear linear_weight_gradients(const Linear& layer, const Tensor& x, const Tensor& grad_y,
                               const std::vector<std::int64_t>& group_rows = {});

struct AllGatherLinearForward {
  /// [batch, n * seq, outputs], where n is the group's size.
  Tensor y;
  /// Saved for the backward pass: every rank's `x`, as [n, batch, seq, inputs].
  Tensor gathered;
};

/// All-gathers `x` [batch, seq, inputs] along the sequence, and applies this rank's layer to the
/// whole sequence. The GEMM on the rank's own shard overlaps the all-gather.
AllGatherLinearForward all_gather_linear_forward(const Group& group, const Tensor& x,
                                                 const Linear& layer);

/// The same forward pass on FP8 operands. `x` travels in FP8 with its scales, which may be of any
/// kind but blockwise_128x128.
Tensor all_gather_scaled_matmul(const Group& group, const Float8Tensor& x,
                                const Float8Tensor& weight, const ScaledMatmulOptions& options);

struct AllGatherLinearGradients {
  Tensor x;
  Linear layer;
};

/// Reduce-scatters the input's gradient, and computes the weight's gradient during that transfer.
AllGatherLinearGradients all_gather_linear_backward(const Group& group, const Tensor& grad_y,
                                                    const Linear& layer, const Tensor& gathered);

}  // namespace twinrank
