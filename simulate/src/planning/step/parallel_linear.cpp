#include "planning/step/parallel_linear.h"

#include <numeric>

#include "planning/step/small_kernels.h"
#include "twinrank/core/ops.h"

namespace twinrank::simulate {

// The gather overlaps the input's gradient, and that gradient's sum overlaps the weight's.
Tensor ParallelLinear::by_outputs(const Tensor& x, Weight& weight, Tape& tape) const {
  tape.push([this, x, &weight](const Tensor& grad) {
    const Tensor whole_x = gathered(x);
    Tensor grad_x = summed(matmul(grad, weight.matrix));
    add_gradient(weight, whole_x, grad);
    return grad_x;
  });
  return gather_and_multiply(x, weight.matrix, true).product;
}

Tensor ParallelLinear::by_inputs(const Tensor& x, Weight& weight, Tape& tape) const {
  tape.push([this, x, &weight](const Tensor& grad) {
    const Gathered whole = gather_and_multiply(grad, weight.matrix, false);
    add_gradient(weight, x, whole.operand);
    return whole.product;
  });
  return multiply_and_sum(x, weight.matrix);
}

Tensor ParallelLinear::gathered(const Tensor& x) const {
  if (layout_.tp == 1 || !layout_.sequence_parallel) return x;
  return reshape(group_.all_gather(x), {x.dim(0) * layout_.tp, x.dim(1)});
}

Tensor ParallelLinear::summed(const Tensor& share) const {
  if (layout_.tp == 1) return share;
  if (!layout_.sequence_parallel) return group_.all_reduce(share);
  return group_.reduce_scatter(
      reshape(share, {layout_.tp, share.dim(0) / layout_.tp, share.dim(1)}));
}

std::int64_t ParallelLinear::pieces(std::int64_t own_rows) const {
  constexpr std::int64_t kMostPieces = 4;
  const bool overlaps = layout_.tp > 1 && layout_.sequence_parallel && layout_.tp_overlap;
  return overlaps ? std::gcd(own_rows, kMostPieces) : 1;
}

ParallelLinear::Gathered ParallelLinear::gather_and_multiply(const Tensor& x, const Tensor& matrix,
                                                             bool transposes) const {
  std::vector<Tensor> operands(pieces(x.dim(0)));
  std::vector<Tensor> products(operands.size());
  const std::int64_t rows = x.dim(0) / std::ssize(operands);
  for (std::int64_t i = 0; i < std::ssize(operands); ++i)
    operands[i] = gathered(slice(x, 0, i * rows, rows));
  for (std::size_t i = 0; i < operands.size(); ++i)
    products[i] = matmul(operands[i], matrix, {.transpose_b = transposes});
  return {joined(std::move(operands)), joined(std::move(products))};
}

Tensor ParallelLinear::multiply_and_sum(const Tensor& x, const Tensor& matrix) const {
  std::vector<Tensor> sums(pieces(x.dim(0) / layout_.tp));
  const std::int64_t rows = x.dim(0) / std::ssize(sums);
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
    sums[i] = summed(matmul(slice(x, 0, i * rows, rows), matrix, {.transpose_b = true}));
  }
  return joined(std::move(sums));
}

Tensor ParallelLinear::joined(std::vector<Tensor> parts) const {
  if (parts.size() == 1) return parts.front();
  const TensorType type{kHalf, {parts.front().dim(0) * std::ssize(parts), parts.front().dim(1)}};
  return in_no_time(rank_, type, std::move(parts));
}

void ParallelLinear::add_gradient(Weight& weight, const Tensor& x, const Tensor& grad) const {
  weight.gradient =
      matmul(grad, x, {.transpose_a = true, .accumulator = std::move(weight.gradient)});
  if (weight.has_bias) small_kernel(rank_, "bias gradient", {grad}, {});
}

}  // namespace twinrank::simulate
