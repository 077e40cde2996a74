#include "references/dense_layer.h"
#include "references/routing.h"

namespace twinrank::validate::references {
namespace {

struct MoeRank {
  MoeRank(const Arrays& inputs, const Precision& precision)
      : router(inputs, "gate_", precision, Rounding::Place::router),
        gate(inputs, "gate_proj_", precision),
        up(inputs, "up_proj_", precision),
        down(inputs, "down_proj_", precision),
        x(Matrix::of(inputs.at("hidden_states"))) {
    if (inputs.contains("grad_out")) grad_out = Matrix::of(inputs.at("grad_out"));
  }

  DenseLayer router, gate, up, down;
  Matrix x, grad_out, probabilities;
  /// By token.
  std::vector<std::vector<Visit>> visits;
};

/// An expert, with a row for each token that visits it.
struct Expert {
  struct Guest {
    const MoeRank* home;
    std::int64_t token;
    const Visit* visit;
  };

  Matrix rows_of(const Matrix MoeRank::* tensor, std::int64_t hidden) const {
    return Matrix::from(std::ssize(guests), hidden, [&](std::int64_t row, std::int64_t column) {
      return (guests[row].home->*tensor)(guests[row].token, column);
    });
  }

  std::vector<Guest> guests;
  Matrix gate, up, inner, output, grad_x;
};

class Moe {
 public:
  explicit Moe(const Question& question)
      : question_(&question),
        precision_(question.precision_of("hidden_states")),
        layer_(precision_.step(Rounding::Place::layers)),
        router_(precision_.step(Rounding::Place::router)),
        top_k_(question.parameters.integer("top_k")),
        hidden_(question.inputs.front().at("hidden_states").shape()[-1]),
        experts_(question.parameters.integer("num_experts")),
        local_(std::ssize(experts_) / std::ssize(question.inputs)) {
    ranks_.reserve(question.inputs.size());
    for (const Arrays& inputs : question.inputs) route(ranks_.emplace_back(inputs, precision_));
  }

  Answer answer() {
    Answer answer(ranks_.size());
    const auto ranks = static_cast<int>(ranks_.size());
    for (std::int64_t index = 0; index < std::ssize(experts_); ++index) run_expert(index);
    for (int rank = 0; rank < ranks; ++rank) {
      settle_ties(rank);
      const DType dtype = question_->inputs[rank].at("hidden_states").dtype();
      answer[rank].emplace("out", as_output({dtype, {ranks_[rank].x.rows, hidden_}},
                                            combined(ranks_[rank]), hidden_));
    }
    if (!question_->inputs.front().contains("grad_out")) return answer;

    for (std::int64_t index = 0; index < std::ssize(experts_); ++index) run_expert_backward(index);
    for (int rank = 0; rank < ranks; ++rank) {
      MoeRank& own = ranks_[rank];
      answer[rank].emplace("grad_hidden_states",
                           as_output(question_->inputs[rank].at("hidden_states").type(),
                                     token_gradients(own), hidden_));
      for (const DenseLayer* layer : {&own.router, &own.gate, &own.up, &own.down}) {
        layer->give_gradients(answer[rank], /*noisy_tokens=*/true);
      }
    }
    return answer;
  }

 private:
  void route(MoeRank& rank) {
    const Matrix logits = rank.router.forward(rank.x).rounded(router_);
    rank.probabilities = softmax(logits, router_);
    rank.visits.resize(rank.x.rows);
    for (std::int64_t token = 0; token < rank.x.rows; ++token) {
      rank.visits[token] = visits_of(logits, token, top_k_, router_);
      for (Visit& visit : rank.visits[token]) {
        visit.row = std::ssize(experts_[visit.expert].guests);
        experts_[visit.expert].guests.push_back({&rank, token, &visit});
      }
    }
  }

  void run_expert(std::int64_t index) {
    Expert& expert = experts_[index];
    if (expert.guests.empty()) return;
    const MoeRank& owner = ranks_[index / local_];
    const Matrix x = expert.rows_of(&MoeRank::x, hidden_);
    expert.gate = owner.gate.forward(x, index % local_).rounded(layer_);
    expert.up = owner.up.forward(x, index % local_).rounded(layer_);
    expert.inner = expert.gate.map([&](Noisy gate, std::int64_t row, std::int64_t column) {
      return layer_(layer_(silu(gate)) * expert.up(row, column));
    });
    expert.output = owner.down.forward(expert.inner, index % local_).rounded(layer_);
  }

  Noisy contribution(const MoeRank& rank, std::int64_t token, const Visit& visit,
                     std::int64_t column) const {
    return layer_(rank.probabilities(token, visit.expert) *
                  experts_[visit.expert].output(visit.row, column));
  }

  /// Empty if there is no `out` to go by.
  std::vector<double> claimed_out(int rank) const {
    if (question_->claimed.empty() || !question_->claimed[rank].contains("out")) return {};
    return question_->claimed[rank].at("out").numbers();
  }

  void settle_ties(int rank) {
    MoeRank& own = ranks_[rank];
    const std::vector<double> claimed = claimed_out(rank);
    for (std::int64_t token = 0; token < own.x.rows; ++token) {
      std::vector<Visit>& visits = own.visits[token];
      if (std::ssize(visits) == top_k_) continue;
      NearTie tie{question_->first_rank + rank, token};
      for (const Visit& visit : visits) {
        if (!visit.is_settled) tie.experts.push_back(visit.expert);
      }
      if (!claimed.empty()) {
        const Matrix contributions =
            Matrix::from(std::ssize(visits), hidden_, [&](auto i, auto column) {
              return Roundoff::of(precision_.narrow_type())(
                  contribution(own, token, visits[i], column));
            });
        settle(visits, contributions, std::span(claimed).subspan(token * hidden_, hidden_));
      }
      tie.went_another_way =
          std::ranges::any_of(std::span(visits).subspan(top_k_), &Visit::is_chosen);
      if (question_->near_ties != nullptr) question_->near_ties->push_back(tie);
    }
  }

  /// Of a sum of that many terms for each of a token's experts.
  SumError over_experts(double terms_each) const {
    return {precision_.step(Rounding::Place::hops) * (terms_each * static_cast<double>(top_k_))};
  }

  Matrix combined(const MoeRank& rank) const {
    const SumError error = over_experts(1);
    return rank.x.map([&](Noisy /*x*/, std::int64_t token, std::int64_t column) {
      Sum sum;
      for (const Visit& visit : rank.visits[token]) {
        sum.add(visit.presence() * contribution(rank, token, visit, column));
      }
      return sum.result(error);
    });
  }

  void run_expert_backward(std::int64_t index) {
    Expert& expert = experts_[index];
    if (expert.guests.empty()) return;
    MoeRank& owner = ranks_[index / local_];
    const std::int64_t local = index % local_;
    const auto weight = [&](std::int64_t row) {
      return expert.guests[row].home->probabilities(expert.guests[row].token, index);
    };
    // A weight's error scales a whole row, so it is kept out of the sums along rows.
    const auto weighed = [&](const Matrix& rows) {
      return rows.map([&](Noisy x, std::int64_t row, auto) {
        const Noisy p = weight(row);
        return x * expert.guests[row].visit->presence() *
               Noisy{1, p.variance == 0 ? 0 : p.variance / square(p.value)};
      });
    };
    const Matrix grad_output =
        expert.rows_of(&MoeRank::grad_out, hidden_).map([&](Noisy grad, std::int64_t row, auto) {
          return layer_(grad * Noisy{weight(row).value});
        });
    const Matrix grad_inner = owner.down.input_gradient(grad_output, local).rounded(layer_);
    const Matrix grad_gate = grad_inner.map([&](Noisy grad, std::int64_t row, std::int64_t i) {
      return layer_(layer_(grad * expert.up(row, i)) * silu_slope(expert.gate(row, i)));
    });
    const Matrix grad_up = grad_inner.map([&](Noisy grad, std::int64_t row, std::int64_t i) {
      return layer_(grad * layer_(silu(expert.gate(row, i))));
    });
    Matrix grad_x = owner.gate.input_gradient(grad_gate, local).rounded(layer_);
    grad_x.add_to_rows(0, owner.up.input_gradient(grad_up, local).rounded(layer_));
    expert.grad_x = weighed(grad_x.rounded(layer_));

    const Matrix x = expert.rows_of(&MoeRank::x, hidden_);
    const bool shared = question_->inputs[index / local_].at("up_proj_weight").shape().axes() == 2;
    const std::int64_t parts = shared ? local_ : 1;
    owner.down.add_weight_gradients(expert.inner, weighed(grad_output), parts, local);
    owner.gate.add_weight_gradients(x, weighed(grad_gate), parts, local);
    owner.up.add_weight_gradients(x, weighed(grad_up), parts, local);
  }

  /// With g[e] the gradient of an expert's weight, that of logit e is p[e] (g[e] - sum of g p).
  Matrix logit_gradients(const MoeRank& rank) const {
    const Matrix& p = rank.probabilities;
    const SumError over_hidden = precision_.dot(hidden_, layer_ * 2);
    Matrix g(p.rows, p.columns);
    std::vector<Noisy> mean(p.rows);
    for (std::int64_t token = 0; token < p.rows; ++token) {
      for (const Visit& visit : rank.visits[token]) {
        Sum sum;
        for (std::int64_t i = 0; i < hidden_; ++i) {
          sum.add(experts_[visit.expert].output(visit.row, i) * rank.grad_out(token, i));
        }
        g.set(token, visit.expert, visit.presence() * layer_(sum.result(over_hidden)));
        mean[token] = mean[token] + router_(g(token, visit.expert) * p(token, visit.expert));
      }
    }
    return g.map([&](Noisy own, std::int64_t token, std::int64_t expert) {
      return router_(p(token, expert) * (own - mean[token]));
    });
  }

  Matrix token_gradients(MoeRank& rank) {
    const Matrix grad_logits = logit_gradients(rank);
    rank.router.add_weight_gradients(rank.x, grad_logits, 1);
    const SumError error = over_experts(2);
    return rank.router.input_gradient(grad_logits).map([&](Noisy routed, auto token, auto column) {
      Sum sum;
      sum.add(layer_(routed));
      for (const Visit& visit : rank.visits[token]) {
        sum.add(experts_[visit.expert].grad_x(visit.row, column));
      }
      return sum.result(error);
    });
  }

  const Question* question_;
  Precision precision_;
  Roundoff layer_;
  Roundoff router_;
  std::int64_t top_k_;
  std::int64_t hidden_;
  std::vector<Expert> experts_;
  std::int64_t local_;
  std::vector<MoeRank> ranks_;
};

}  // namespace

Answer moe(const Question& question) {
  const std::int64_t experts = question.parameters.integer("num_experts");
  require(experts % std::ssize(question.inputs) == 0, "the ranks do not divide the experts");
  require(question.parameters.integer("top_k") <= experts, "top_k is more than the experts");
  return Moe(question).answer();
}

}  // namespace twinrank::validate::references
