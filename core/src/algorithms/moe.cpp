// `moe_forward` and `moe_backward`: a MoeLayer with the default config, whose saved activations are
// laid out in a MoeSaved.

#include "twinrank/core/algorithms/moe.h"

#include <utility>

#include "algorithms/moe/activations.h"
#include "algorithms/moe/alltoall.h"

namespace twinrank {

MoeForward moe_forward(const Group& group, const Tensor& tokens, const MoeWeights& weights,
                       const MoeOptions& options) {
  const auto [out, activations] =
      MoeLayer(group, MoeConfig(options.top_k), weights).forward(tokens, options.save_for_backward);
  if (!activations) return {out};
  const moe::Experts::Activations& experts = activations->experts.saved();
  MoeSaved saved{.tokens = tokens,
                 .routing = activations->routing,
                 .expert_input = experts.input.values,
                 .gate = experts.gate,
                 .up = experts.up,
                 .activated = experts.activated.values};
  dynamic_cast<const moe::AllToAllDispatcher&>(*activations->dispatcher).save_to(saved);
  return {out, std::move(saved)};
}

MoeGradients moe_backward(const Group& group, const Tensor& grad_out, const MoeWeights& weights,
                          const MoeSaved& saved) {
  const MoeLayerForward forward{
      .saved = std::make_shared<internal::MoeActivations>(internal::MoeActivations{
          saved.tokens, saved.routing, std::make_unique<moe::AllToAllDispatcher>(group, saved),
          moe::Experts(
              {weights.gate_proj, weights.up_proj, weights.down_proj},
              moe::ExpertGemms::make(/*fp8=*/false, saved.traffic.expert_rows, grad_out.dtype()),
              {{saved.expert_input}, saved.gate, saved.up, {saved.activated}})})};
  // The backward pass takes top_k from the saved routing.
  MoeLayerGradients grads =
      MoeLayer(group, MoeConfig(/*top_k=*/1), weights).backward(grad_out, forward);
  return {std::move(grads.tokens), std::move(grads.weights)};
}

}  // namespace twinrank
