// The float64 reference for the mixture of experts. It has no dispatch or combine: each expert
// reads its tokens directly from their ranks. When scores nearly tie, rounding can change the
// top-k. So an expert also computes the tokens that only such a tie could send to it, and the
// output under test shows which way each tie went (see output_fit.h).
//
// Each value is a Noisy, which also holds the variance of the rounding error that correct code has.
// Applying a Roundoff, such as `round_layer_`, adds variance and leaves the value exact.

#include <algorithm>
#include <cmath>
#include <utility>

#include "catalogue/references/float8_gemm.h"
#include "catalogue/references/moe/output_fit.h"
#include "catalogue/references/moe/rank.h"
#include "catalogue/references/moe/token_sum.h"

namespace twinrank::validate::references {
namespace {

/// An expert that a token is routed to, or may be routed to.
struct Route {
  std::int64_t expert = 0;
  /// The token's row in the expert's batch.
  std::int64_t row = 0;
  Noisy weight;
};

struct RoutedToken {
  Decision decision;
  std::vector<Route> routes;
};

/// One expert's tokens, and its results with one row for each token.
struct ExpertBatch {
  struct Source {
    int rank;
    std::int64_t token;
    Route route;
  };

  std::vector<Source> sources;
  MlpActivations forward;
  Matrix grad_x;
};

/// The values that `compute` gives for the chosen experts, with variances that are wide enough for
/// the values that it gives for each rival choice.
template <typename Compute>
std::vector<Noisy> allowing_rivals(const Decision& decision, const Compute& compute) {
  std::vector<Noisy> result = compute(decision.chosen);
  for (const Choice& rival : decision.rivals) {
    const std::vector<Noisy> other = compute(rival);
    for (std::size_t i = 0; i < result.size(); ++i) {
      result[i].variance = std::max(result[i].variance,
                                    square(other[i].value - result[i].value) + other[i].variance);
    }
  }
  return result;
}

class MoeReference {
 public:
  explicit MoeReference(const Request& request)
      : request_(&request),
        precision_(request.precision_of("hidden_states")
                       .with_fp8_operands(request.parameters.flag("fp8"))),
        round_layer_(precision_.float32_then(Rounding::Place::layers)),
        settings_(RouterSettings::of(request.parameters)),
        token_sum_(request),
        hidden_(request.inputs.front().at("hidden_states").shape()[-1]),
        batches_(request.parameters.integer("num_experts")),
        local_experts_(std::ssize(batches_) / std::ssize(request.inputs)),
        tokens_(request.inputs.size()),
        shared_(request.inputs.size()) {
    for (const Arrays& inputs : request.inputs) ranks_.emplace_back(inputs, precision_);
  }

  Answer answer() {
    Answer answer(ranks_.size());
    forward(answer);
    if (request_->inputs.front().contains("grad_out")) backward(answer);
    return answer;
  }

 private:
  /// Near ties are decided after the experts run, since that needs their outputs.
  void forward(Answer& answer) {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) add_candidate_routes(rank);
    assign_rows();
    for (std::int64_t expert = 0; expert < std::ssize(batches_); ++expert) run_expert(expert);
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      const MoeRank& state = ranks_[rank];
      if (state.shared) shared_[rank] = state.shared->forward(state.x);
      for (std::int64_t token = 0; token < state.x.rows; ++token) decide_routes(rank, token);
      const DType dtype = request_->inputs[rank].at("hidden_states").dtype();
      answer[rank].emplace("out", as_output({dtype, {state.x.rows, hidden_}}, combined(rank),
                                            /*sharing_error=*/hidden_));
    }
  }

  void backward(Answer& answer) {
    for (const Arrays& inputs : request_->inputs) {
      const Matrix grad_out = Matrix::of(inputs.at("grad_out"));
      // DeepEP sends grad_out in FP8, and then uses it for the routing weights' gradients too.
      grad_out_.push_back(precision_.has_fp8_operands() ? with_quantization_error(grad_out)
                                                        : grad_out);
    }
    // The routes that the forward pass ruled out leave the experts' batches.
    assign_rows();
    for (std::int64_t expert = 0; expert < std::ssize(batches_); ++expert) {
      run_expert_backward(expert);
    }
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      answer[rank].emplace("grad_hidden_states",
                           as_output(request_->inputs[rank].at("hidden_states").type(),
                                     token_gradients(rank), /*sharing_error=*/hidden_));
      const MoeRank& state = ranks_[rank];
      state.router.export_gradients(answer[rank], /*tokens_share_errors=*/true);
      state.experts.export_gradients(answer[rank]);
      if (state.shared) state.shared->export_gradients(answer[rank]);
    }
  }

  void add_candidate_routes(int rank) {
    const MoeRank& state = ranks_[rank];
    for (std::int64_t token = 0; token < state.x.rows; ++token) {
      const TopK top_k(state.scores_of(token, settings_), state.correction_bias);
      std::vector<Route>& routes = tokens_[rank].emplace_back().routes;
      for (const std::int64_t expert : top_k.candidates().all()) routes.push_back({expert});
    }
  }

  /// Gives each route a row in its expert's batch. A source keeps the route's previous row.
  void assign_rows() {
    for (ExpertBatch& batch : batches_) batch.sources.clear();
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      for (std::int64_t token = 0; token < std::ssize(tokens_[rank]); ++token) {
        for (Route& route : tokens_[rank][token].routes) {
          std::vector<ExpertBatch::Source>& sources = batches_[route.expert].sources;
          sources.push_back({rank, token, route});
          route.row = std::ssize(sources) - 1;
        }
      }
    }
  }

  Matrix gather_x(const ExpertBatch& batch) const {
    return Matrix::from(std::ssize(batch.sources), hidden_, [&](auto row, auto column) {
      return ranks_[batch.sources[row].rank].x(batch.sources[row].token, column);
    });
  }

  void run_expert(std::int64_t expert) {
    ExpertBatch& batch = batches_[expert];
    if (batch.sources.empty()) return;
    batch.forward =
        ranks_[expert / local_experts_].experts.forward(gather_x(batch), expert % local_experts_);
  }

  Noisy expert_output(const Route& route, std::int64_t column) const {
    return batches_[route.expert].forward.output(route.row, column);
  }

  /// Infers from the output under test how a token's near ties went, and reports them.
  Decision decide(int rank, std::int64_t token, const TokenScores& scores) const {
    const TopK top_k(scores, ranks_[rank].correction_bias);
    const Candidates candidates = top_k.candidates();
    if (candidates.challengers.empty()) return {candidates.best};

    Decision decision;
    if (request_->claimed.empty() || !request_->claimed[rank].contains("out")) {
      decision = leave_undecided(candidates);
    } else {
      const std::vector<Route>& routes = tokens_[rank][token].routes;
      const Matrix outputs = Matrix::from(std::ssize(routes), hidden_, [&](auto i, auto column) {
        return expert_output(routes[i], column);
      });
      const std::vector<Noisy> shared =
          ranks_[rank].shared ? shared_[rank].output.row(token) : std::vector<Noisy>(hidden_);
      const OutputFit fit(candidates.all(), outputs,
                          routed_part(request_->claimed[rank].at("out"), token, shared),
                          precision_);
      decision = decide_near_ties(scores, top_k, candidates, fit);
    }
    if (request_->near_ties != nullptr) {
      const bool went_another_way = !std::ranges::is_permutation(decision.chosen, candidates.best);
      request_->near_ties->push_back(
          {request_->first_rank + rank, token, candidates.contested(), went_another_way});
    }
    return decision;
  }

  /// Keeps the routes that the token took or may have taken, and gives them their weights.
  void decide_routes(int rank, std::int64_t token) {
    const TokenScores scores = ranks_[rank].scores_of(token, settings_);
    RoutedToken& routed = tokens_[rank][token];
    routed.decision = decide(rank, token, scores);
    std::erase_if(routed.routes,
                  [&](const Route& route) { return !routed.decision.allows(route.expert); });
    const std::vector<Noisy> weights = allowing_rivals(
        routed.decision, [&](const Choice& chosen) { return scores.weights(chosen); });
    for (Route& route : routed.routes) route.weight = weights[route.expert];
    std::ranges::sort(routed.routes, {}, &Route::expert);
  }

  /// Each token's output: the weighted sum of its experts' outputs, plus the shared expert's.
  Matrix combined(int rank) const {
    const MoeRank& state = ranks_[rank];
    return state.x.map([&](Noisy /*x*/, std::int64_t token, std::int64_t column) {
      TokenSum sum = token_sum_;
      for (const Route& route : tokens_[rank][token].routes) {
        sum.add_routed(route.expert, round_layer_(route.weight * expert_output(route, column)));
      }
      if (state.shared) sum.add_local(shared_[rank].output(token, column));
      return sum.result(/*additions_each=*/1);
    });
  }

  /// Sets the expert's `grad_x`, and accumulates the gradients of its three projections.
  void run_expert_backward(std::int64_t expert) {
    ExpertBatch& batch = batches_[expert];
    if (batch.sources.empty()) return;
    // The GEMMs see each weight as an exact magnitude, and its row's factor has the sign and error.
    std::vector<std::int64_t> forward_rows;
    std::vector<double> magnitudes;
    std::vector<Noisy> factors;
    for (const ExpertBatch::Source& source : batch.sources) {
      const Noisy weight = source.route.weight;
      const double deviation = std::sqrt(weight.variance);
      const double magnitude = std::max(std::abs(weight.value), deviation);
      forward_rows.push_back(source.route.row);
      magnitudes.push_back(magnitude);
      factors.push_back(magnitude == 0
                            ? Noisy{}
                            : Noisy{weight.value / magnitude, square(deviation / magnitude)});
    }
    batch.forward = batch.forward.select_rows(forward_rows);
    const Matrix grad_output = batch.forward.output.map([&](Noisy, std::int64_t row, auto column) {
      const ExpertBatch::Source& source = batch.sources[row];
      return round_layer_(grad_out_[source.rank](source.token, column) * Noisy{magnitudes[row]});
    });
    // If a rank's experts use one MLP, each expert adds one part to that MLP's gradients.
    const std::int64_t owner = expert / local_experts_;
    const bool has_one_mlp = request_->inputs[owner].at("up_proj_weight").shape().axes() == 2;
    batch.grad_x =
        ranks_[owner].experts.backward(gather_x(batch), batch.forward, grad_output, factors,
                                       has_one_mlp ? local_experts_ : 1, expert % local_experts_);
  }

  /// The gradient of a routing weight is the dot product of grad_out and that expert's output.
  std::vector<Noisy> logit_gradients(int rank, std::int64_t token) const {
    const SumError over_hidden = precision_.dot(hidden_, round_layer_ * 2);
    const RoutedToken& routed = tokens_[rank][token];
    std::vector<Noisy> grad_weights(batches_.size());
    for (const Route& route : routed.routes) {
      Sum sum;
      for (std::int64_t i = 0; i < hidden_; ++i) {
        sum.add(expert_output(route, i) * grad_out_[rank](token, i));
      }
      grad_weights[route.expert] = round_layer_(sum.result(over_hidden));
    }
    const TokenScores scores = ranks_[rank].scores_of(token, settings_);
    return allowing_rivals(routed.decision, [&](const Choice& chosen) {
      return scores.logit_gradients(chosen, grad_weights);
    });
  }

  /// The gradient of hidden_states: the router's part plus each expert's part. This also
  /// accumulates the gradients of the router and of the shared expert.
  Matrix token_gradients(int rank) {
    MoeRank& state = ranks_[rank];
    Matrix grad_logits(state.logits.rows, state.logits.columns);
    for (std::int64_t token = 0; token < grad_logits.rows; ++token) {
      const std::vector<Noisy> row = logit_gradients(rank, token);
      for (std::int64_t e = 0; e < grad_logits.columns; ++e) grad_logits.set(token, e, row[e]);
    }
    state.router.add_weight_gradients(state.x, grad_logits, /*parts=*/1);
    const Matrix through_shared =
        state.shared ? state.shared->backward(state.x, shared_[rank], grad_out_[rank],
                                              std::vector<Noisy>(state.x.rows, Noisy{1}))
                     : Matrix();
    const Matrix through_router = state.router.input_gradient(grad_logits).rounded(round_layer_);
    return through_router.map([&](Noisy routers_part, std::int64_t token, std::int64_t column) {
      TokenSum sum = token_sum_;
      sum.add_local(routers_part);
      for (const Route& route : tokens_[rank][token].routes) {
        sum.add_routed(route.expert, batches_[route.expert].grad_x(route.row, column));
      }
      if (state.shared) sum.add_local(through_shared(token, column));
      // An expert may add the terms of its gate and up projections separately.
      return sum.result(/*additions_each=*/2);
    });
  }

  const Request* request_;
  Precision precision_;
  /// The rounding error of one operation in an expert.
  Roundoff round_layer_;
  RouterSettings settings_;
  /// An empty sum, to copy.
  TokenSum token_sum_;
  std::int64_t hidden_;
  std::vector<ExpertBatch> batches_;
  std::int64_t local_experts_;
  // The remaining members have one entry for each rank.
  std::vector<MoeRank> ranks_;
  std::vector<std::vector<RoutedToken>> tokens_;
  std::vector<MlpActivations> shared_;
  std::vector<Matrix> grad_out_;
};

}  // namespace

Answer moe(const Request& request) {
  const std::int64_t experts = request.parameters.integer("num_experts");
  require(experts % std::ssize(request.inputs) == 0, "the group size does not divide num_experts");
  const RouterSettings settings = RouterSettings::of(request.parameters);
  require(settings.suits(experts),
          "the groups do not divide the experts, or allow fewer than top_k");
  for (const Arrays& inputs : request.inputs) {
    const bool has_shared = inputs.contains("shared_gate_proj_weight");
    require(inputs.contains("shared_up_proj_weight") == has_shared &&
                inputs.contains("shared_down_proj_weight") == has_shared,
            "the shared expert lacks one of its three weights");
  }
  return MoeReference(request).answer();
}

}  // namespace twinrank::validate::references
