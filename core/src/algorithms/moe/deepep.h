#pragma once

#include "algorithms/moe/dispatcher.h"
#include "twinrank/core/group.h"

namespace twinrank::moe {

/// One leg of the tokens' journey. A token goes once to each member of `group` that leads to any of
/// its experts.
struct Hop {
  /// Takes a row for each token, and gives the rows that arrive from the other members.
  Pending<Tensor> send(const Tensor& tokens) const;
  /// Returns a result for each row that arrived to the member that sent the row.
  Tensor send_back(const Tensor& rows) const;
  /// Sums each token's results of `send_back`.
  Tensor sum(const Tensor& returned, DType dtype) const;

  Group group;
  /// [tokens, top_k]: a sparse placement of the tokens by member.
  Tensor positions;
  Counts send_rows;
  Counts receive_rows;
};

/// The dispatcher of DeepSeek's DeepEP. The group must have more than one rank.
class DeepEpDispatcher final : public Dispatcher {
 public:
  /// Exchanges the ranks' token counts, reads them to the host, and sends each token's choices
  /// ahead of the token. Without `saves`, there can be no backward pass.
  DeepEpDispatcher(const Group& group, const ExpertLayout& experts, const Routing& routing,
                   int ranks_per_node, bool saves);

  const Counts& expert_rows() const override { return expert_rows_; }
  Pending<Tensor> dispatch(const Tensor& tokens) const override;
  Tensor combine(Tensor rows) override;
  Pending<CombineGradients> combine_backward(const Tensor& grad_out, bool fp8) const override;
  Tensor return_gradients(Tensor grad_rows) const override;
  Tensor sum_gradients(const Tensor& returned) const override;

 private:
  Pending<Tensor> send_to_ranks(const Tensor& tokens) const;
  Tensor return_to_tokens(Tensor sums) const;

  /// Over the network and then over NVLink. A hop that would have one member is left out.
  std::vector<Hop> hops_;
  /// For the tokens that arrive here, [tokens, top_k]: their rows among the local experts', and
  /// their routing weights.
  Tensor positions_;
  Tensor routing_weights_;
  std::int64_t row_count_ = 0;
  Counts expert_rows_;
  bool saves_;
  Tensor expert_outputs_;
};

}  // namespace twinrank::moe
