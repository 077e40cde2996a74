#include <algorithm>
#include <cmath>
#include <numeric>

#include "references/dense_layer.h"

namespace twinrank::validate::references {
namespace {

struct RankLayers {
  explicit RankLayers(const Arrays& inputs)
      : router(inputs, "gate_"),
        gate(inputs, "gate_proj_"),
        up(inputs, "up_proj_"),
        down(inputs, "down_proj_") {}

  DenseLayer router, gate, up, down;
};

/// One token's way through one expert.
class Visit {
 public:
  Visit(RankLayers& owner, std::int64_t expert, const Vector& x)
      : owner_(&owner),
        expert_(expert),
        x_(x),
        gate_(owner.gate.forward(x, expert)),
        up_(owner.up.forward(x, expert)),
        inner_(gate_.size()) {
    for (std::size_t i = 0; i < inner_.size(); ++i) {
      inner_[i] = gate_[i] / (1 + std::exp(-gate_[i])) * up_[i];
    }
  }

  Vector output() const { return owner_->down.forward(inner_, expert_); }

  Vector backward(const Vector& grad_output) const {
    Vector grad_gate = owner_->down.backward(inner_, grad_output, expert_);
    Vector grad_up = grad_gate;
    for (std::size_t i = 0; i < inner_.size(); ++i) {
      const double sigmoid = 1 / (1 + std::exp(-gate_[i]));
      grad_up[i] *= gate_[i] * sigmoid;
      grad_gate[i] *= up_[i] * (sigmoid + (gate_[i] * sigmoid * (1 - sigmoid)));
    }
    Vector grad_x = owner_->gate.backward(x_, grad_gate, expert_);
    add_to_row(grad_x, 0, owner_->up.backward(x_, grad_up, expert_));
    return grad_x;
  }

 private:
  RankLayers* owner_;
  std::int64_t expert_;
  Vector x_, gate_, up_, inner_;
};

Vector times(double factor, Vector values) {
  for (double& value : values) value *= factor;
  return values;
}

Vector softmax(Vector logits) {
  const double largest = std::ranges::max(logits);
  for (double& logit : logits) logit = std::exp(logit - largest);
  return times(1 / std::reduce(logits.begin(), logits.end()), logits);
}

struct TokenResult {
  Vector out;
  Vector grad_x;
};

/// An empty `grad_out` means no backward pass.
TokenResult pass_token(std::vector<RankLayers>& layers, DenseLayer& router, std::int64_t top_k,
                       const Vector& x, const Vector& grad_out) {
  const std::int64_t local = router.outputs() / std::ssize(layers);
  Vector unchosen = router.forward(x);
  const Vector probabilities = softmax(unchosen);
  Vector grad_logits(probabilities.size());
  TokenResult result{Vector(x.size()), Vector(x.size())};
  for (std::int64_t choice = 0; choice < top_k; ++choice) {
    const std::int64_t expert = std::ranges::max_element(unchosen) - unchosen.begin();
    unchosen[expert] = -HUGE_VAL;
    const double weight = probabilities[expert];
    const Visit visit(layers[expert / local], expert % local, x);
    const Vector output = visit.output();
    add_to_row(result.out, 0, times(weight, output));
    if (grad_out.empty()) continue;
    add_to_row(result.grad_x, 0, visit.backward(times(weight, grad_out)));
    // The derivative of p[expert] by logit e is p[expert] ((e == expert) - p[e]).
    const double grad_weight =
        std::inner_product(output.begin(), output.end(), grad_out.begin(), 0.0);
    add_to_row(grad_logits, 0, times(-grad_weight * weight, probabilities));
    grad_logits[expert] += grad_weight * weight;
  }
  if (!grad_out.empty()) add_to_row(result.grad_x, 0, router.backward(x, grad_logits));
  return result;
}

}  // namespace

Answer moe(const Parameters& parameters, Inputs inputs) {
  const std::int64_t top_k = parameters.integer("top_k");
  require(parameters.integer("num_experts") % std::ssize(inputs) == 0,
          "the ranks do not divide the experts");
  require(top_k <= parameters.integer("num_experts"), "top_k is more than the experts");
  const bool backward = inputs.front().contains("grad_out");
  std::vector<RankLayers> layers(inputs.begin(), inputs.end());
  Answer answer(inputs.size());
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    const Array& states = inputs[rank].at("hidden_states");
    const std::int64_t hidden = states.shape()[-1];
    const Vector x = states.numbers();
    const Vector grad_out = backward ? inputs[rank].at("grad_out").numbers() : Vector{};
    Expected out = zeros({states.dtype(), {std::ssize(x) / hidden, hidden}});
    Expected grad_x = zeros(states.type());
    for (std::int64_t token = 0; token < out.type.shape[0]; ++token) {
      const TokenResult result =
          pass_token(layers, layers[rank].router, top_k, row_of(x, token, hidden),
                     backward ? row_of(grad_out, token, hidden) : Vector{});
      add_to_row(out.values, token, result.out);
      add_to_row(grad_x.values, token, result.grad_x);
    }
    answer[rank].emplace("out", out);
    if (backward) answer[rank].emplace("grad_hidden_states", grad_x);
  }
  for (std::size_t rank = 0; backward && rank < inputs.size(); ++rank) {
    const RankLayers& own = layers[rank];
    for (const DenseLayer* layer : {&own.router, &own.gate, &own.up, &own.down}) {
      layer->add_gradients_to(answer[rank]);
    }
  }
  return answer;
}

}  // namespace twinrank::validate::references
