// The expert-parallel MoE layer: route, all-to-all to the experts (dispatch), SwiGLU MLPs as
// grouped GEMMs, all-to-all back, and a weighted sum (combine). A "row" is one copy of a token,
// bound for one expert.
//
// `std::exchange(tensor, {})` passes on a tensor's last handle, so that its memory is freed
// straight after the call.

#include "twinrank/core/algorithms/moe.h"

#include <utility>

#include "column_order.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using Counts = std::vector<std::int64_t>;

/// All-gathers every rank's token count for each expert, reads the counts to the host, and derives
/// the split sizes of the all-to-alls.
MoeTraffic exchange_counts(const Group& group, const Tensor& counts, bool experts_share_weights) {
  const std::int64_t experts = counts.dim(0);
  if (experts % group.size() != 0) {
    internal::refuse("{} experts do not divide among {} ranks; use a multiple of {}", experts,
                     group.size(), group.size());
  }
  const std::int64_t local_experts = experts / group.size();
  // Row-major [ranks, experts]. Rank r holds the experts from r x local_experts on.
  const Array all_counts = read(group.all_gather(counts), "expert_counts");

  MoeTraffic traffic{.send_rows = Counts(group.size()),
                     .receive_rows = Counts(group.size()),
                     .arriving_rows = Counts(experts),
                     .expert_rows = Counts(local_experts)};
  for (std::int64_t peer = 0; peer < group.size(); ++peer) {
    for (std::int64_t e = 0; e < local_experts; ++e) {
      traffic.send_rows[peer] +=
          all_counts.integer_at((group.index() * experts) + (peer * local_experts) + e);
      const std::int64_t arriving =
          all_counts.integer_at((peer * experts) + (group.index() * local_experts) + e);
      traffic.arriving_rows[(peer * local_experts) + e] = arriving;
      traffic.receive_rows[peer] += arriving;
      traffic.expert_rows[e] += arriving;
    }
  }
  if (experts_share_weights) traffic.expert_rows.clear();
  return traffic;
}

/// Rows arrive ordered by sender, but a grouped GEMM needs them ordered by expert. The two orders
/// are the same if there is only one sender or one local expert.
bool needs_regrouping(const MoeTraffic& traffic) {
  return traffic.expert_rows.size() > 1 && traffic.receive_rows.size() > 1;
}

/// The dispatch all-to-all, followed by the permutation into expert order.
Tensor send_to_experts(const Group& group, const Tensor& rows, const MoeTraffic& traffic) {
  Tensor arrived = group.all_to_all(rows, traffic.send_rows, traffic.receive_rows);
  if (!needs_regrouping(traffic)) return arrived;
  return gather_segments(arrived, traffic.arriving_rows,
                         column_order(group.size(), std::ssize(traffic.expert_rows)));
}

/// The inverse of `send_to_experts`: the combine all-to-all.
Tensor return_from_experts(const Group& group, Tensor rows, const MoeTraffic& traffic) {
  if (needs_regrouping(traffic)) {
    const std::int64_t local_experts = std::ssize(traffic.expert_rows);
    // The rows are now in [local expert, sender] order, so their segments' lengths are the
    // transpose of `arriving_rows`.
    Counts lengths = column_order(group.size(), local_experts);
    for (std::int64_t& entry : lengths) entry = traffic.arriving_rows[entry];
    rows = gather_segments(rows, lengths, column_order(local_experts, group.size()));
  }
  return group.all_to_all(rows, traffic.receive_rows, traffic.send_rows);
}

}  // namespace

MoeForward moe_forward(const Group& group, const Tensor& tokens, const MoeWeights& weights,
                       const MoeOptions& options) {
  MoeSaved saved{.tokens = tokens};
  // Marks an activation's last use. Unless the backward pass needs the activation, this moves it
  // out of `saved`, so that its memory is freed right after that use.
  const auto last_use = [&](Tensor& activation) {
    return options.save_for_backward ? activation : std::exchange(activation, {});
  };

  saved.routing =
      route(matmul(tokens, weights.router.weight,
                   {.transpose_b = true, .bias = weights.router.bias, .dtype = DType::float32}),
            options.top_k);
  const Placement placement = place_by_key(saved.routing.experts, weights.router.weight.dim(0));
  saved.positions = placement.positions;
  const bool experts_share_weights = weights.gate_proj.weight.shape().axes() == 2;
  saved.traffic = exchange_counts(group, placement.counts, experts_share_weights);

  const Counts& expert_rows = saved.traffic.expert_rows;
  saved.expert_input = send_to_experts(group, dispatch(tokens, saved.positions), saved.traffic);
  saved.gate = linear(weights.gate_proj, saved.expert_input, expert_rows);
  saved.up = linear(weights.up_proj, last_use(saved.expert_input), expert_rows);
  saved.activated = swiglu(last_use(saved.gate), last_use(saved.up));
  Tensor expert_output = linear(weights.down_proj, last_use(saved.activated), expert_rows);
  saved.returned_rows = return_from_experts(group, std::exchange(expert_output, {}), saved.traffic);

  Tensor out = combine(saved.returned_rows, saved.positions, saved.routing.weights);
  return {std::move(out), options.save_for_backward ? std::move(saved) : MoeSaved{}};
}

MoeGradients moe_backward(const Group& group, const Tensor& grad_out, const MoeWeights& weights,
                          const MoeSaved& saved) {
  const Counts& expert_rows = saved.traffic.expert_rows;
  const DType dtype = saved.tokens.dtype();
  CombineGradients combined =
      combine_backward(grad_out, saved.returned_rows, saved.positions, saved.routing.weights);
  const Tensor grad_output =
      send_to_experts(group, std::exchange(combined.rows, {}), saved.traffic);

  const SwigluGradients grad =
      swiglu_backward(matmul(grad_output, weights.down_proj.weight, {.group_rows = expert_rows}),
                      saved.gate, saved.up);
  // The two contributions to the input's gradient are summed in float32, and rounded once.
  Tensor grad_input = matmul(grad.gate, weights.gate_proj.weight,
                             {.dtype = DType::float32, .group_rows = expert_rows});
  grad_input =
      matmul(grad.up, weights.up_proj.weight,
             {.accumulator = std::move(grad_input), .dtype = dtype, .group_rows = expert_rows});
  const Tensor grad_rows = return_from_experts(group, std::exchange(grad_input, {}), saved.traffic);

  // The gradients below need nothing from other ranks, so they overlap the all-to-all above.
  const Tensor grad_logits = route_backward(saved.routing, combined.weights);
  MoeWeights grad_weights{
      linear_weight_gradients(weights.router, saved.tokens, grad_logits, /*group_rows=*/{}),
      linear_weight_gradients(weights.gate_proj, saved.expert_input, grad.gate, expert_rows),
      linear_weight_gradients(weights.up_proj, saved.expert_input, grad.up, expert_rows),
      linear_weight_gradients(weights.down_proj, saved.activated, grad_output, expert_rows)};

  // A token's gradient is the sum over its top_k rows, plus the gradient through the router.
  Tensor through_experts = combine(grad_rows, saved.positions, /*weights=*/{}, DType::float32);
  return {matmul(grad_logits, weights.router.weight,
                 {.accumulator = std::move(through_experts), .dtype = dtype}),
          std::move(grad_weights)};
}

}  // namespace twinrank
