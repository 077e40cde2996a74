#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

struct Candidate {
  float logit;
  /// Negative for none.
  std::int32_t expert;
};

/// The router's order, in which no two experts tie.
TWINRANK_DEVICE bool precedes(Candidate a, Candidate b) {
  return portable::outranks(a.logit, b.logit) ||
         (!portable::outranks(b.logit, a.logit) && a.expert < b.expert);
}

TWINRANK_DEVICE Candidate better(Candidate a, Candidate b) {
  return b.expert < 0 || (a.expert >= 0 && precedes(a, b)) ? a : b;
}

/// The best expert after `previous`, found by a whole warp.
TWINRANK_DEVICE Candidate next_best(const float* logits, Index experts, Index lane,
                                    Candidate previous) {
  Candidate best{0, -1};
  for (Index expert = lane; expert < experts; expert += kWarpLanes) {
    const Candidate candidate{logits[expert], static_cast<std::int32_t>(expert)};
    if (previous.expert < 0 || precedes(previous, candidate)) best = better(best, candidate);
  }
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
    best = better(best, {__shfl_xor_sync(kAllLanes, best.logit, distance),
                         __shfl_xor_sync(kAllLanes, best.expert, distance)});
  }
  return best;
}

/// [tokens, experts]: the weights' gradients under their experts, and 0 under the others.
const float* spread_gradients(Queue& queue, Routing routing, const float* grad_weights) {
  auto* spread = zeroed_scratch<float>(queue, routing.tokens * routing.experts);
  for_each_index(queue, routing.tokens, [=] __device__(Index token) {
    for (Index choice = token * routing.top_k; choice < (token + 1) * routing.top_k; ++choice) {
      const Index expert = routing.chosen[choice];
      if (is_below(expert, routing.experts)) {
        spread[(token * routing.experts) + expert] += grad_weights[choice];
      }
    }
  });
  return spread;
}

/// [tokens, top_k + 1]: a gradient less the mean gradient, for each choice and then for the
/// experts that were not chosen, which all share one.
const float* excess_gradients(Queue& queue, Routing routing, const float* spread) {
  const Index slots = routing.top_k + 1;
  auto* excess = queue.scratch<float>(routing.tokens * slots);
  for_each_cell(queue, {routing.tokens, slots}, [=] __device__(Index token, Index slot) {
    const Index first = token * routing.experts;
    const Index expert = slot < routing.top_k ? routing.chosen[(token * routing.top_k) + slot] : -1;
    const float own = is_below(expert, routing.experts) ? spread[first + expert] : 0;
    excess[(token * slots) + slot] = dot(routing.experts, [&](Index other) {
      return Factors{routing.probabilities[first + other], own - spread[first + other]};
    });
  });
  return excess;
}

}  // namespace

void route(Queue& queue, const float* logits, Routing routing, float* weights) {
  for_each_row_by_warp(queue, routing.tokens, [=] __device__(Index token, Index lane) {
    const float* row = logits + (token * routing.experts);
    float* probabilities = routing.probabilities + (token * routing.experts);
    Candidate pick = next_best(row, routing.experts, lane, {0, -1});
    const float shift = pick.logit;
    for (Index e = lane; e < routing.experts; e += kWarpLanes) {
      probabilities[e] = portable::exp(row[e] - shift);
    }
    __syncwarp();
    const float sum = warp_dot(routing.experts, static_cast<int>(lane),
                               [&](Index e) { return Factors{probabilities[e], 1}; });
    __syncwarp();
    for (Index e = lane; e < routing.experts; e += kWarpLanes) {
      store(probabilities, e, probabilities[e] / sum);
    }
    for (Index choice = 0; choice < routing.top_k; ++choice) {
      if (choice > 0) pick = next_best(row, routing.experts, lane, pick);
      if (lane != 0) continue;
      routing.chosen[(token * routing.top_k) + choice] = pick.expert;
      store(weights, (token * routing.top_k) + choice, portable::exp(pick.logit - shift) / sum);
    }
  });
}

void route_backward(Queue& queue, Routing routing, const float* grad_weights, float* grad_logits) {
  const float* excess =
      excess_gradients(queue, routing, spread_gradients(queue, routing, grad_weights));
  for_each_cell(
      queue, {routing.tokens, routing.experts}, [=] __device__(Index token, Index expert) {
        Index slot = 0;
        while (slot < routing.top_k && routing.chosen[(token * routing.top_k) + slot] != expert)
          ++slot;
        const Index i = (token * routing.experts) + expert;
        store(grad_logits, i,
              routing.probabilities[i] * excess[(token * (routing.top_k + 1)) + slot]);
      });
}

void combine(Queue& queue, const Combination& in, Typed out) {
  for_each_cell(queue, {in.tokens, in.width}, [=] __device__(Index token, Index column) {
    float chain = 0;
    for (Index choice = token * in.top_k; choice < (token + 1) * in.top_k; ++choice) {
      const Index row = in.positions[choice];
      if (!is_below(row, in.tokens * in.top_k)) continue;
      chain = portable::fma(in.weights != nullptr ? in.weights[choice] : 1,
                            load(in.rows, (row * in.width) + column), chain);
    }
    store(out, (token * in.width) + column, chain);
  });
}

void combine_backward(Queue& queue, const Combination& in, Typed grad_out, Typed grad_rows,
                      float* grad_weights) {
  for_each_row_by_warp(queue, in.tokens * in.top_k, [=] __device__(Index choice, Index lane) {
    const Index row = in.positions[choice];
    if (!is_below(row, in.tokens * in.top_k)) return;
    const Typed grad = from(grad_out, choice / in.top_k * in.width);
    for (Index d = lane; d < in.width; d += kWarpLanes) {
      store(grad_rows, (row * in.width) + d, load(grad, d) * in.weights[choice]);
    }
    const float product = warp_dot(in.width, static_cast<int>(lane), [&](Index d) {
      return Factors{load(grad, d), load(in.rows, (row * in.width) + d)};
    });
    if (lane == 0) store(grad_weights, choice, product);
  });
}

}  // namespace twinrank::cuda::kernels
