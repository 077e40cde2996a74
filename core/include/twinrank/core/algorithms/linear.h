#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/group.h"

namespace twinrank {

/// y = x weight^T + bias, where the bias is optional.
struct Linear {
  Tensor weight;
  Tensor bias;
};

/// `x` is [rows, inputs]. With `group_rows`, each group of rows has its own weight and bias.
Tensor linear(const Linear& layer, const Tensor& x,
              const std::vector<std::int64_t>& group_rows = {});

Linear linear_weight_gradients(const Linear& layer, const Tensor& x, const Tensor& grad_y,
                               const std::vector<std::int64_t>& group_rows = {});

struct AllGatherLinearForward {
  /// [batch, n x seq, outputs]
  Tensor y;
  /// What the backward pass needs: every member's `x`, as [n, batch, seq, inputs].
  Tensor gathered;
};

/// Applies this rank's layer to the whole sequence, of which `x` [batch, seq, inputs] is a shard.
/// The product with its own shard overlaps the gather.
AllGatherLinearForward all_gather_linear_forward(const Group& group, const Tensor& x,
                                                 const Linear& layer);

struct AllGatherLinearGradients {
  Tensor x;
  Linear layer;
};

/// The weights' gradients overlap the reduce-scatter of the input's.
AllGatherLinearGradients all_gather_linear_backward(const Group& group, const Tensor& grad_y,
                                                    const Linear& layer, const Tensor& gathered);

}  // namespace twinrank
