// A token's sum over its experts. Code that declares `hops` may round after every term, in any
// order, which covers both dispatchers. Other code may still round the partial sums of deepep,
// because they travel in the tokens' type.

#include "catalogue/references/moe/token_sum.h"

#include <algorithm>
#include <numeric>

#include "catalogue/references/references.h"

namespace twinrank::validate::references {
namespace {

/// docs/algorithms.md gives the default.
std::int64_t node_size(const Parameters& parameters, std::int64_t ranks) {
  const std::int64_t by_default = ranks <= 8 ? ranks : std::gcd(ranks, 8);
  const std::int64_t size = std::min(parameters.integer_or("ranks_per_node", by_default), ranks);
  require(ranks % size == 0, "ranks_per_node does not divide the group size");
  return size;
}

}  // namespace

TokenSum::TokenSum(const Request& request) {
  const Arrays& inputs = request.inputs.front();
  const Precision precision = request.precision_of("hidden_states");
  const std::int64_t experts_of_token =
      request.parameters.integer("top_k") + (inputs.contains("shared_gate_proj_weight") ? 1 : 0);
  additions_ =
      precision.float32_then(Rounding::Place::hops) * static_cast<double>(experts_of_token);
  if (request.parameters.text("dispatcher") != "deepep") return;

  const std::int64_t ranks = std::ssize(request.inputs);
  const std::int64_t ranks_per_node = node_size(request.parameters, ranks);
  if (precision.has(Rounding::Place::hops)) return;
  const Roundoff message = Roundoff::of(inputs.at("hidden_states").dtype());
  const std::int64_t local_experts = request.parameters.integer("num_experts") / ranks;
  ranks_ = {.roundoff = message, .experts_per_sender = local_experts};
  // A node of one rank has nothing to add, and the sum of a lone node is the result.
  if (ranks_per_node > 1 && ranks_per_node < ranks) {
    nodes_ = {.roundoff = message, .experts_per_sender = local_experts * ranks_per_node};
  }
}

void TokenSum::Stage::add(std::int64_t expert, double term) {
  if (roundoff.relative == 0) return;
  if (expert / experts_per_sender != sender) {
    sender = expert / experts_per_sender;
    finished_variance = variance();
    partial_sum = 0;
  }
  partial_sum += term;
}

void TokenSum::add_routed(std::int64_t expert, Noisy term) {
  sum_.add(term);
  ranks_.add(expert, term.value);
  nodes_.add(expert, term.value);
}

Noisy TokenSum::result(double additions_each) const {
  return sum_.result({additions_ * additions_each}) +
         Noisy{0, ranks_.variance() + nodes_.variance()};
}

}  // namespace twinrank::validate::references
