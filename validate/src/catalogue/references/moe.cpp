// The float64 reference for the mixture of experts. It has no dispatch or combine: each expert
// reads its tokens directly from their ranks. When router logits nearly tie, rounding can change
// the top-k. So an expert also computes the tokens that only such a tie could send to it, and
// either routing can be judged (see routing.h).
//
// Each value is a Noisy, which also holds the variance of the rounding error that correct code has.
// Applying a Roundoff, such as `round_layer_`, adds variance and leaves the value exact.

#include "catalogue/references/linear_layer.h"
#include "catalogue/references/routing.h"

namespace twinrank::validate::references {
namespace {

/// One rank's layers and tokens.
struct MoeRank {
  MoeRank(const Arrays& inputs, const Precision& precision)
      : router(inputs, "gate_", precision, Rounding::Place::router),
        gate(inputs, "gate_proj_", precision),
        up(inputs, "up_proj_", precision),
        down(inputs, "down_proj_", precision),
        x(Matrix::of(inputs.at("hidden_states"))) {
    if (inputs.contains("grad_out")) grad_out = Matrix::of(inputs.at("grad_out"));
  }

  LinearLayer router, gate, up, down;
  Matrix x, grad_out, probabilities;
  /// Each token's candidate routes. The first top_k are the float64 choice.
  std::vector<std::vector<Route>> routes;
};

/// One expert's batch of tokens, and its intermediate results with one row for each token.
struct Expert {
  struct RoutedToken {
    const MoeRank* source;
    std::int64_t token;
    const Route* route;
  };

  /// Gathers this expert's tokens from the given member, x or grad_out, of their source ranks.
  Matrix gather_rows(const Matrix MoeRank::* tensor, std::int64_t hidden) const {
    return Matrix::from(std::ssize(tokens), hidden, [&](std::int64_t row, std::int64_t column) {
      return (tokens[row].source->*tensor)(tokens[row].token, column);
    });
  }

  std::vector<RoutedToken> tokens;
  Matrix gate, up, activation, output, grad_x;
};

class MoeReference {
 public:
  explicit MoeReference(const Request& request)
      : request_(&request),
        precision_(request.precision_of("hidden_states")),
        round_layer_(precision_.float32_then(Rounding::Place::layers)),
        round_router_(precision_.float32_then(Rounding::Place::router)),
        top_k_(request.parameters.integer("top_k")),
        hidden_(request.inputs.front().at("hidden_states").shape()[-1]),
        experts_(request.parameters.integer("num_experts")),
        local_experts_(std::ssize(experts_) / std::ssize(request.inputs)) {
    ranks_.reserve(request.inputs.size());
    for (const Arrays& inputs : request.inputs)
      route_tokens(ranks_.emplace_back(inputs, precision_));
  }

  /// Near ties are resolved after the experts run, since that needs their outputs, and before the
  /// combine and the backward pass, which depend on the choice.
  Answer answer() {
    Answer answer(ranks_.size());
    const auto ranks = static_cast<int>(ranks_.size());
    for (std::int64_t index = 0; index < std::ssize(experts_); ++index) run_expert(index);
    for (int rank = 0; rank < ranks; ++rank) {
      resolve_near_ties(rank);
      const DType dtype = request_->inputs[rank].at("hidden_states").dtype();
      answer[rank].emplace("out", as_output({dtype, {ranks_[rank].x.rows, hidden_}},
                                            combined(ranks_[rank]), /*sharing_error=*/hidden_));
    }
    if (!request_->inputs.front().contains("grad_out")) return answer;

    for (std::int64_t index = 0; index < std::ssize(experts_); ++index) run_expert_backward(index);
    for (int rank = 0; rank < ranks; ++rank) {
      MoeRank& state = ranks_[rank];
      answer[rank].emplace("grad_hidden_states",
                           as_output(request_->inputs[rank].at("hidden_states").type(),
                                     token_gradients(state), /*sharing_error=*/hidden_));
      for (const LinearLayer* layer : {&state.router, &state.gate, &state.up, &state.down}) {
        layer->export_gradients(answer[rank], /*tokens_share_errors=*/true);
      }
    }
    return answer;
  }

 private:
  void route_tokens(MoeRank& rank) {
    const Matrix logits = rank.router.forward(rank.x).rounded(round_router_);
    rank.probabilities = softmax(logits, round_router_);
    rank.routes.resize(rank.x.rows);
    for (std::int64_t token = 0; token < rank.x.rows; ++token) {
      rank.routes[token] = candidate_routes(logits, token, top_k_, round_router_);
      for (Route& route : rank.routes[token]) {
        route.row = std::ssize(experts_[route.expert].tokens);
        experts_[route.expert].tokens.push_back({&rank, token, &route});
      }
    }
  }

  /// output = down(silu(gate(x)) * up(x)). Eager code may round the result of every step.
  void run_expert(std::int64_t index) {
    Expert& expert = experts_[index];
    if (expert.tokens.empty()) return;
    const MoeRank& owner = ranks_[index / local_experts_];
    const Matrix x = expert.gather_rows(&MoeRank::x, hidden_);
    expert.gate = owner.gate.forward(x, index % local_experts_).rounded(round_layer_);
    expert.up = owner.up.forward(x, index % local_experts_).rounded(round_layer_);
    expert.activation = expert.gate.map([&](Noisy gate, std::int64_t row, std::int64_t column) {
      return round_layer_(round_layer_(silu(gate)) * expert.up(row, column));
    });
    expert.output =
        owner.down.forward(expert.activation, index % local_experts_).rounded(round_layer_);
  }

  /// One element of an expert's output, times the token's routing weight.
  Noisy contribution(const MoeRank& rank, std::int64_t token, const Route& route,
                     std::int64_t column) const {
    return round_layer_(rank.probabilities(token, route.expert) *
                        experts_[route.expert].output(route.row, column));
  }

  /// The output under test, or an empty vector if the request has none.
  std::vector<double> claimed_out(int rank) const {
    if (request_->claimed.empty() || !request_->claimed[rank].contains("out")) return {};
    return request_->claimed[rank].at("out").numbers();
  }

  /// Infers from the claimed output how each near tie was decided, and reports the near ties.
  void resolve_near_ties(int rank) {
    MoeRank& state = ranks_[rank];
    const std::vector<double> claimed = claimed_out(rank);
    for (std::int64_t token = 0; token < state.x.rows; ++token) {
      std::vector<Route>& routes = state.routes[token];
      if (std::ssize(routes) == top_k_) continue;
      NearTie tie{request_->first_rank + rank, token};
      for (const Route& route : routes) {
        if (!route.is_certain) tie.experts.push_back(route.expert);
      }
      if (!claimed.empty()) {
        const Matrix contributions =
            Matrix::from(std::ssize(routes), hidden_, [&](auto i, auto column) {
              return Roundoff::of(precision_.narrow_type())(
                  contribution(state, token, routes[i], column));
            });
        resolve_near_tie(routes, contributions,
                         std::span(claimed).subspan(token * hidden_, hidden_));
      }
      tie.went_another_way =
          std::ranges::any_of(std::span(routes).subspan(top_k_), &Route::is_chosen);
      if (request_->near_ties != nullptr) request_->near_ties->push_back(tie);
    }
  }

  /// The error of a token's sum over its experts, with `terms_each` additions for each expert.
  SumError over_experts(double terms_each) const {
    return {precision_.float32_then(Rounding::Place::hops) *
            (terms_each * static_cast<double>(top_k_))};
  }

  /// Each token's output: the weighted sum of its chosen experts' outputs.
  Matrix combined(const MoeRank& rank) const {
    const SumError error = over_experts(/*terms_each=*/1);
    return rank.x.map([&](Noisy /*x*/, std::int64_t token, std::int64_t column) {
      Sum sum;
      for (const Route& route : rank.routes[token]) {
        sum.add(route.indicator() * contribution(rank, token, route, column));
      }
      return sum.result(error);
    });
  }

  /// Sets the expert's `grad_x`, and accumulates the gradients of its three projections.
  void run_expert_backward(std::int64_t index) {
    Expert& expert = experts_[index];
    if (expert.tokens.empty()) return;
    MoeRank& owner = ranks_[index / local_experts_];
    const std::int64_t local = index % local_experts_;
    // The routing weight of the token in this row.
    const auto weight = [&](std::int64_t row) {
      return expert.tokens[row].source->probabilities(expert.tokens[row].token, index);
    };
    // A routing weight's error scales a whole row, and so does not average out in a GEMM over that
    // row. The GEMMs use the exact weight, and this adds the error and the route's uncertainty.
    const auto with_routing_error = [&](const Matrix& rows) {
      return rows.map([&](Noisy x, std::int64_t row, auto) {
        const Noisy p = weight(row);
        return x * expert.tokens[row].route->indicator() *
               Noisy{1, p.variance == 0 ? 0 : p.variance / square(p.value)};
      });
    };
    const Matrix grad_output = expert.gather_rows(&MoeRank::grad_out, hidden_)
                                   .map([&](Noisy grad, std::int64_t row, auto) {
                                     return round_layer_(grad * Noisy{weight(row).value});
                                   });
    const Matrix grad_activation =
        owner.down.input_gradient(grad_output, local).rounded(round_layer_);
    const Matrix grad_gate = grad_activation.map([&](Noisy grad, std::int64_t row, std::int64_t i) {
      return round_layer_(round_layer_(grad * expert.up(row, i)) *
                          silu_derivative(expert.gate(row, i)));
    });
    const Matrix grad_up = grad_activation.map([&](Noisy grad, std::int64_t row, std::int64_t i) {
      return round_layer_(grad * round_layer_(silu(expert.gate(row, i))));
    });
    Matrix grad_x = owner.gate.input_gradient(grad_gate, local).rounded(round_layer_);
    grad_x.add_to_rows(0, owner.up.input_gradient(grad_up, local).rounded(round_layer_));
    expert.grad_x = with_routing_error(grad_x.rounded(round_layer_));

    const Matrix x = expert.gather_rows(&MoeRank::x, hidden_);
    // If a rank's experts share one MLP, each expert adds one part to that MLP's gradients.
    const bool shared =
        request_->inputs[index / local_experts_].at("up_proj_weight").shape().axes() == 2;
    const std::int64_t parts = shared ? local_experts_ : 1;
    owner.down.add_weight_gradients(expert.activation, with_routing_error(grad_output), parts,
                                    local);
    owner.gate.add_weight_gradients(x, with_routing_error(grad_gate), parts, local);
    owner.up.add_weight_gradients(x, with_routing_error(grad_up), parts, local);
  }

  /// The softmax's backward pass. The gradient g[e] of routing weight p[e] is the dot product of
  /// grad_out and expert e's output. The gradient of logit e is p[e] (g[e] - mean), where mean is
  /// the sum over j of g[j] p[j].
  Matrix logit_gradients(const MoeRank& rank) const {
    const Matrix& p = rank.probabilities;
    const SumError over_hidden = precision_.dot(hidden_, round_layer_ * 2);
    Matrix g(p.rows, p.columns);
    std::vector<Noisy> mean(p.rows);
    for (std::int64_t token = 0; token < p.rows; ++token) {
      for (const Route& route : rank.routes[token]) {
        Sum sum;
        for (std::int64_t i = 0; i < hidden_; ++i) {
          sum.add(experts_[route.expert].output(route.row, i) * rank.grad_out(token, i));
        }
        g.set(token, route.expert, route.indicator() * round_layer_(sum.result(over_hidden)));
        mean[token] = mean[token] + round_router_(g(token, route.expert) * p(token, route.expert));
      }
    }
    return g.map([&](Noisy gradient, std::int64_t token, std::int64_t expert) {
      return round_router_(p(token, expert) * (gradient - mean[token]));
    });
  }

  /// The gradient of hidden_states: the router's part plus each expert's part. An expert may add
  /// two terms, from its gate and up projections. This also accumulates the router's gradients.
  Matrix token_gradients(MoeRank& rank) {
    const Matrix grad_logits = logit_gradients(rank);
    rank.router.add_weight_gradients(rank.x, grad_logits, /*parts=*/1);
    const SumError error = over_experts(/*terms_each=*/2);
    return rank.router.input_gradient(grad_logits).map([&](Noisy routed, auto token, auto column) {
      Sum sum;
      sum.add(round_layer_(routed));
      for (const Route& route : rank.routes[token]) {
        sum.add(experts_[route.expert].grad_x(route.row, column));
      }
      return sum.result(error);
    });
  }

  const Request* request_;
  Precision precision_;
  /// The rounding error of one operation in an expert, and of one operation in the router.
  Roundoff round_layer_;
  Roundoff round_router_;
  std::int64_t top_k_;
  std::int64_t hidden_;
  std::vector<Expert> experts_;
  std::int64_t local_experts_;
  std::vector<MoeRank> ranks_;
};

}  // namespace

Answer moe(const Request& request) {
  const std::int64_t experts = request.parameters.integer("num_experts");
  require(experts % std::ssize(request.inputs) == 0, "the group size does not divide num_experts");
  require(request.parameters.integer("top_k") <= experts, "top_k is larger than num_experts");
  return MoeReference(request).answer();
}

}  // namespace twinrank::validate::references
