// The all-to-all dispatcher: permute the tokens into expert order, all-to-all, and regroup by
// expert. The results retrace that path, and their weighted sum is taken on the token's rank.

#include "algorithms/moe/alltoall.h"

#include <utility>

#include "algorithms/column_order.h"
#include "algorithms/moe/count_table.h"
#include "twinrank/core/ops.h"

namespace twinrank::moe {
namespace {

/// All-gathers every rank's token count for each expert, reads the counts to the host, and derives
/// the split sizes of the all-to-alls.
MoeTraffic exchange_counts(const Group& group, const ExpertLayout& experts, const Tensor& counts) {
  const CountTable table(group.all_gather(counts), "expert_counts");
  const int self = group.index();
  MoeTraffic traffic{.send_rows = Counts(group.size()),
                     .receive_rows = Counts(group.size()),
                     .arriving_rows = Counts(experts.total),
                     .expert_rows = Counts(experts.local)};
  for (int peer = 0; peer < group.size(); ++peer) {
    const std::int64_t* to_peer = table.row(self) + (peer * experts.local);
    const std::int64_t* from_peer = table.row(peer) + (self * experts.local);
    for (std::int64_t e = 0; e < experts.local; ++e) {
      traffic.send_rows[peer] += to_peer[e];
      const std::int64_t arriving = from_peer[e];
      traffic.arriving_rows[(peer * experts.local) + e] = arriving;
      traffic.receive_rows[peer] += arriving;
      traffic.expert_rows[e] += arriving;
    }
  }
  if (experts.share_weights) traffic.expert_rows.clear();
  return traffic;
}

}  // namespace

AllToAllDispatcher::AllToAllDispatcher(const Group& group, const ExpertLayout& experts,
                                       const Routing& routing)
    : group_(group),
      routing_weights_(routing.weights),
      placement_(place_by_key(routing.experts, experts.total)),
      traffic_(exchange_counts(group, experts, placement_.counts)) {}

AllToAllDispatcher::AllToAllDispatcher(const Group& group, const MoeSaved& saved)
    : group_(group),
      routing_weights_(saved.routing.weights),
      placement_{.positions = saved.positions},
      traffic_(saved.traffic),
      returned_rows_(saved.returned_rows) {}

void AllToAllDispatcher::save_to(MoeSaved& saved) const {
  saved.positions = placement_.positions;
  saved.traffic = traffic_;
  saved.returned_rows = returned_rows_;
}

Pending<Tensor> AllToAllDispatcher::dispatch(const Tensor& tokens) const {
  return send_to_experts(twinrank::dispatch(tokens, placement_.positions));
}

Tensor AllToAllDispatcher::combine(Tensor rows) {
  returned_rows_ = return_from_experts(std::move(rows));
  Tensor out = twinrank::combine(returned_rows_, placement_.positions, routing_weights_);
  // The backward pass needs only the positions.
  placement_.counts = {};
  return out;
}

Pending<CombineGradients> AllToAllDispatcher::combine_backward(const Tensor& grad_out,
                                                               bool fp8) const {
  const CombineGradients grad =
      twinrank::combine_backward(grad_out, returned_rows_, placement_.positions, routing_weights_);
  const SendRows send = std::bind_front(&AllToAllDispatcher::send_to_experts, this);
  return Pending<CombineGradients>(
      [rows = send_gradients(grad.rows, fp8, send), weights = grad.weights]() mutable {
        return CombineGradients{rows.wait(), weights};
      });
}

Tensor AllToAllDispatcher::return_gradients(Tensor grad_rows) const {
  return return_from_experts(std::move(grad_rows));
}

Tensor AllToAllDispatcher::sum_gradients(const Tensor& returned) const {
  return twinrank::combine(returned, placement_.positions, /*weights=*/{}, DType::float32);
}

/// Rows arrive ordered by sender, but a grouped GEMM needs them ordered by expert. The two orders
/// are the same if there is only one sender or one local expert.
bool AllToAllDispatcher::needs_regrouping() const {
  return traffic_.expert_rows.size() > 1 && group_.size() > 1;
}

Pending<Tensor> AllToAllDispatcher::send_to_experts(const Tensor& rows) const {
  Tensor arrived = group_.all_to_all(rows, traffic_.send_rows, traffic_.receive_rows);
  return Pending<Tensor>([this, send_buffer = rows, arrived = std::move(arrived)] {
    if (!needs_regrouping()) return arrived;
    return gather_segments(arrived, traffic_.arriving_rows,
                           column_order(group_.size(), std::ssize(traffic_.expert_rows)));
  });
}

Tensor AllToAllDispatcher::return_from_experts(Tensor rows) const {
  if (needs_regrouping()) {
    const std::int64_t local_experts = std::ssize(traffic_.expert_rows);
    // The rows are now in [local expert, sender] order, so their segments' lengths are the
    // transpose of `arriving_rows`.
    Counts lengths = column_order(group_.size(), local_experts);
    for (std::int64_t& entry : lengths) entry = traffic_.arriving_rows[entry];
    rows = gather_segments(rows, lengths, column_order(local_experts, group_.size()));
  }
  return group_.all_to_all(rows, traffic_.receive_rows, traffic_.send_rows);
}

}  // namespace twinrank::moe
