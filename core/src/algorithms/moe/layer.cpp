// The expert-parallel MoE layer, from its three parts: a router, a dispatcher and experts. A tensor
// that is passed with std::move is freed as soon as the callee has used it.

#include <utility>

#include "algorithms/moe/activations.h"
#include "algorithms/moe/alltoall.h"
#include "algorithms/moe/deepep.h"
#include "algorithms/moe/router.h"
#include "twinrank/core/algorithms/moe_layer.h"
#include "twinrank/core/internal/deepep_nodes.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

moe::ExpertLayout layout_of(const Group& group, const MoeWeights& weights) {
  const std::int64_t experts = weights.router.weight.dim(0);
  if (experts % group.size() != 0) {
    internal::refuse("{} experts do not divide among {} ranks; use a multiple of {}", experts,
                     group.size(), group.size());
  }
  return {.total = experts,
          .local = experts / group.size(),
          .share_weights = weights.gate_proj.weight.shape().axes() == 2};
}

std::unique_ptr<moe::Dispatcher> make_dispatcher(const Group& group, const MoeConfig& config,
                                                 const moe::ExpertLayout& experts,
                                                 const Routing& routing, bool saves) {
  // On one rank deepep has no hop to take, and its one sum is the all-to-all dispatcher's.
  if (config.dispatcher() == MoeDispatcher::alltoall || group.size() == 1) {
    return std::make_unique<moe::AllToAllDispatcher>(group, experts, routing);
  }
  return std::make_unique<moe::DeepEpDispatcher>(
      group, experts, routing, internal::deepep_node_size(group.size(), config.ranks_per_node()),
      saves);
}

/// The shared expert's share of the backward pass. The gradient of its input stays in float32.
struct SharedExpertGradients {
  Tensor tokens;
  MlpWeights weights;
};

SharedExpertGradients shared_expert_backward(const std::optional<moe::Experts>& shared_expert,
                                             const Tensor& grad_out) {
  if (!shared_expert) return {};
  const moe::Experts::Gradients grad = shared_expert->backward(grad_out, DType::float32);
  return {grad.input, shared_expert->weight_gradients(grad)};
}

}  // namespace

MoeLayer::MoeLayer(const Group& group, const MoeConfig& config, MoeWeights weights)
    : group_(group), config_(config), weights_(std::move(weights)) {}

MoeLayer& MoeLayer::e_score_correction_bias(Tensor bias) {
  selection_bias_ = std::move(bias);
  return *this;
}

MoeLayer& MoeLayer::shared_expert(MlpWeights weights) {
  const bool has_gate = static_cast<bool>(weights.gate_proj.weight);
  if (static_cast<bool>(weights.up_proj.weight) != has_gate ||
      static_cast<bool>(weights.down_proj.weight) != has_gate) {
    internal::refuse("the shared expert lacks a projection's weight; give all three, or none");
  }
  shared_expert_ = std::move(weights);
  return *this;
}

MoeLayerForward MoeLayer::forward(const Tensor& tokens, bool save_for_backward) const {
  Routing routing = moe::Router(config_, weights_.router, selection_bias_).forward(tokens);
  std::unique_ptr<moe::Dispatcher> dispatcher =
      make_dispatcher(group_, config_, layout_of(group_, weights_), routing, save_for_backward);
  moe::Experts experts(
      {weights_.gate_proj, weights_.up_proj, weights_.down_proj},
      moe::ExpertGemms::make(config_.fp8(), dispatcher->expert_rows(), tokens.dtype()),
      save_for_backward);
  std::optional<moe::Experts> shared;
  if (shared_expert_.gate_proj.weight) {
    shared.emplace(shared_expert_,
                   moe::ExpertGemms::make(config_.fp8(), /*expert_rows=*/{}, tokens.dtype()),
                   save_for_backward);
  }

  const moe::GemmOperand x = experts.prepare(tokens);
  moe::Pending<moe::GemmOperand> arriving =
      moe::send_operand(x, std::bind_front(&moe::Dispatcher::dispatch, dispatcher.get()));
  // The shared expert needs nothing from other ranks, so it runs while the tokens travel.
  const Tensor shared_out = shared ? shared->forward(x) : Tensor{};
  Tensor rows = experts.forward(arriving.wait());
  Tensor out = dispatcher->combine(std::move(rows));
  if (shared) out = add(std::move(out), shared_out);

  if (!save_for_backward) return {std::move(out)};
  return {std::move(out), std::make_shared<internal::MoeActivations>(internal::MoeActivations{
                              tokens, std::move(routing), std::move(dispatcher), std::move(experts),
                              std::move(shared)})};
}

MoeLayerGradients MoeLayer::backward(const Tensor& grad_out, const MoeLayerForward& forward) const {
  if (!forward.saved || !forward.saved->tokens) {
    internal::refuse("the MoE's forward pass saved nothing; run it with save_for_backward");
  }
  const auto& [tokens, routing, dispatcher, experts, shared_expert] = *forward.saved;
  const moe::Router router(config_, weights_.router, selection_bias_);

  moe::Pending<CombineGradients> arriving = dispatcher->combine_backward(grad_out, config_.fp8());
  const SharedExpertGradients shared = shared_expert_backward(shared_expert, grad_out);
  const CombineGradients combined = arriving.wait();
  moe::Experts::Gradients grad = experts.backward(combined.rows, tokens.dtype());
  const Tensor returned = dispatcher->return_gradients(std::move(grad.input));

  // The weights' gradients need nothing more from other ranks, so they overlap the return.
  const Tensor grad_logits = router.backward(routing, combined.weights);
  const Linear grad_router = router.weight_gradients(tokens, grad_logits);
  const MlpWeights grad_experts = experts.weight_gradients(grad);

  Tensor sum = dispatcher->sum_gradients(returned);
  if (shared_expert) sum = add(std::move(sum), shared.tokens);
  return {router.add_token_gradients(std::move(sum), grad_logits, tokens.dtype()),
          {grad_router, grad_experts.gate_proj, grad_experts.up_proj, grad_experts.down_proj},
          shared.weights};
}

}  // namespace twinrank
