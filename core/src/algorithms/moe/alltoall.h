#pragma once

#include "algorithms/moe/dispatcher.h"
#include "twinrank/core/algorithms/moe.h"

namespace twinrank::moe {

/// Megatron's all-to-all dispatcher: every row travels from its token's rank to its expert's.
class AllToAllDispatcher final : public Dispatcher {
 public:
  /// Exchanges the ranks' token counts, and reads them to the host.
  AllToAllDispatcher(const Group& group, const ExpertLayout& experts, const Routing& routing);

  /// `moe_forward` hands this state to its caller, and `moe_backward` resumes from it.
  AllToAllDispatcher(const Group& group, const MoeSaved& saved);
  void save_to(MoeSaved& saved) const;

  const Counts& expert_rows() const override { return traffic_.expert_rows; }
  Pending<Tensor> dispatch(const Tensor& tokens) const override;
  Tensor combine(Tensor rows) override;
  Pending<CombineGradients> combine_backward(const Tensor& grad_out, bool fp8) const override;
  Tensor return_gradients(Tensor grad_rows) const override;
  Tensor sum_gradients(const Tensor& returned) const override;

 private:
  Pending<Tensor> send_to_experts(const Tensor& rows) const;
  Tensor return_from_experts(Tensor rows) const;
  bool needs_regrouping() const;

  Group group_;
  Tensor routing_weights_;
  Placement placement_;
  MoeTraffic traffic_;
  Tensor returned_rows_;
};

}  // namespace twinrank::moe
