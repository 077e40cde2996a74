#pragma once

// A dispatcher takes one batch of tokens to their experts, and brings the weighted results back. A
// "row" is one copy of a token, bound for one expert.

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "algorithms/moe/gemms.h"
#include "twinrank/core/routing.h"

namespace twinrank::moe {

using Counts = std::vector<std::int64_t>;

/// Communication that has been queued, like the handle of an `async_op` in PyTorch. Compute that is
/// queued before `wait` overlaps it. The handle keeps the communication's buffers until then.
template <typename T>
class Pending {
 public:
  explicit Pending(std::function<T()> finish) : finish_(std::move(finish)) {}

  /// Queues the steps that need what has arrived, and returns their result. Call it once.
  T wait() { return std::exchange(finish_, nullptr)(); }

 private:
  std::function<T()> finish_;
};

/// Starts to move a matrix's rows to other ranks.
using SendRows = std::function<Pending<Tensor>(const Tensor& rows)>;

/// Sends the rows, and their scales if they have any.
Pending<GemmOperand> send_operand(const GemmOperand& rows, const SendRows& send);
/// With `fp8` the rows travel in FP8, and are converted back to their type when they arrive.
Pending<Tensor> send_gradients(const Tensor& rows, bool fp8, const SendRows& send);

/// How the experts lie on a group: rank r holds the `local` experts from r x `local` on.
struct ExpertLayout {
  std::int64_t total = 0;
  std::int64_t local = 0;
  /// Whether a rank's experts share one MLP, which then needs no grouped GEMM.
  bool share_weights = false;
};

class Dispatcher {
 public:
  virtual ~Dispatcher() = default;

  /// The rows of each local expert. Empty if the experts share their weights.
  virtual const Counts& expert_rows() const = 0;

  /// Gives the rows for this rank's experts, ordered by expert.
  virtual Pending<Tensor> dispatch(const Tensor& tokens) const = 0;
  /// Takes the experts' outputs, and gives each token's sum of them under its routing weights.
  virtual Tensor combine(Tensor rows) = 0;

  /// Gives the gradients of the experts' outputs, and of this rank's routing weights.
  virtual Pending<CombineGradients> combine_backward(const Tensor& grad_out, bool fp8) const = 0;
  /// The backward pass of `dispatch` has two halves, and compute between them overlaps the first.
  /// `return_gradients` sends the rows' gradients to their tokens' ranks, and `sum_gradients` gives
  /// each token's float32 sum of what came back.
  virtual Tensor return_gradients(Tensor grad_rows) const = 0;
  virtual Tensor sum_gradients(const Tensor& returned) const = 0;
};

}  // namespace twinrank::moe
