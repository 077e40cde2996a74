// The MoE's router (softmax and top-k) and its weighted combine, with their backward passes.
//
// A *choice* is one of a token's top-k experts. A *chain* is a sum by sequential FMAs that starts
// from +0. docs/arithmetic.md fixes the order of each sum, and the `portable::` functions give the
// same bits on a CPU and on a GPU.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// An expert that top-k might choose.
struct Candidate {
  float logit;
  /// Negative if there is no candidate.
  std::int32_t expert;
};

/// The top-k order: the larger logit first, and on a tie the lower expert index. The order is
/// total, so the result does not depend on how the lanes split the experts.
TWINRANK_DEVICE bool precedes(Candidate a, Candidate b) {
  return portable::outranks(a.logit, b.logit) ||
         (!portable::outranks(b.logit, a.logit) && a.expert < b.expert);
}

TWINRANK_DEVICE Candidate better(Candidate a, Candidate b) {
  return b.expert < 0 || (a.expert >= 0 && precedes(a, b)) ? a : b;
}

/// The best expert that ranks below `previous`. Each lane scans every 32nd expert, and a butterfly
/// shuffle gives all lanes the warp's best. Top-k is k calls of this function. A `previous` with no
/// expert gives the best of all.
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

/// g [tokens, experts], the gradient of the probabilities: each weight's gradient at its expert's
/// index, and 0 for the experts that were not chosen.
const float* scatter_gradients(LaunchContext& context, Routing routing, const float* grad_weights) {
  auto* scattered = zeroed_scratch<float>(context, routing.tokens * routing.experts);
  for_each_index(context, routing.tokens, [=] __device__(Index token) {
    for (Index choice = token * routing.top_k; choice < (token + 1) * routing.top_k; ++choice) {
      const Index expert = routing.chosen[choice];
      if (in_range(expert, routing.experts)) {
        scattered[(token * routing.experts) + expert] += grad_weights[choice];
      }
    }
  });
  return scattered;
}

/// The softmax's backward pass is p[i] * dot(p, g[i] - g), and this kernel computes the dot
/// products, as [tokens, top_k + 1]. All unchosen experts have g[i] = 0, so they share the last
/// slot.
const float* centered_gradients(LaunchContext& context, Routing routing, const float* scattered) {
  const Index slots = routing.top_k + 1;
  auto* centered = context.scratch<float>(routing.tokens * slots);
  for_each_element(context, {routing.tokens, slots}, [=] __device__(Index token, Index slot) {
    const Index first = token * routing.experts;
    const Index expert = slot < routing.top_k ? routing.chosen[(token * routing.top_k) + slot] : -1;
    const float gradient = in_range(expert, routing.experts) ? scattered[first + expert] : 0;
    centered[(token * slots) + slot] = dot(routing.experts, [&](Index other) {
      return Factors{routing.probabilities[first + other], gradient - scattered[first + other]};
    });
  });
  return centered;
}

}  // namespace

// One warp handles each token.
void route(LaunchContext& context, const float* logits, Routing routing, float* weights) {
  for_each_row_by_warp(context, routing.tokens, [=] __device__(Index token, Index lane) {
    const float* row = logits + (token * routing.experts);
    float* probabilities = routing.probabilities + (token * routing.experts);
    // The top expert has the largest logit, which the softmax subtracts to avoid overflow.
    Candidate best = next_best(row, routing.experts, lane, {0, -1});
    const float shift = best.logit;
    for (Index e = lane; e < routing.experts; e += kWarpLanes) {
      probabilities[e] = portable::exp(row[e] - shift);
    }
    // Each lane's chain reads values that other lanes wrote, and that other lanes overwrite next.
    __syncwarp();
    const float sum = warp_dot(routing.experts, static_cast<int>(lane),
                               [&](Index e) { return Factors{probabilities[e], 1}; });
    __syncwarp();
    for (Index e = lane; e < routing.experts; e += kWarpLanes) {
      store(probabilities, e, probabilities[e] / sum);
    }
    // A chosen expert's weight is its probability. Computing that again gives the same bits, and
    // needs no barrier after the stores above.
    for (Index choice = 0; choice < routing.top_k; ++choice) {
      if (choice > 0) best = next_best(row, routing.experts, lane, best);
      if (lane != 0) continue;
      routing.chosen[(token * routing.top_k) + choice] = best.expert;
      store(weights, (token * routing.top_k) + choice, portable::exp(best.logit - shift) / sum);
    }
  });
}

void route_backward(LaunchContext& context, Routing routing, const float* grad_weights,
                    float* grad_logits) {
  const float* centered =
      centered_gradients(context, routing, scatter_gradients(context, routing, grad_weights));
  for_each_element(
      context, {routing.tokens, routing.experts}, [=] __device__(Index token, Index expert) {
        // The expert's slot is its index among the token's choices, or top_k if it was not chosen.
        Index slot = 0;
        while (slot < routing.top_k && routing.chosen[(token * routing.top_k) + slot] != expert)
          ++slot;
        const Index i = (token * routing.experts) + expert;
        store(grad_logits, i,
              routing.probabilities[i] * centered[(token * (routing.top_k + 1)) + slot]);
      });
}

// One thread sums each output element, by sequential FMAs from the token's best expert to its
// worst.
void combine(LaunchContext& context, const CombineInputs& in, TypedPointer out) {
  for_each_element(context, {in.tokens, in.width}, [=] __device__(Index token, Index column) {
    float chain = 0;
    for (Index choice = token * in.top_k; choice < (token + 1) * in.top_k; ++choice) {
      const Index row = in.positions[choice];
      if (!in_range(row, in.tokens * in.top_k)) continue;
      chain = portable::fma(in.weights != nullptr ? in.weights[choice] : 1,
                            load(in.rows, (row * in.width) + column), chain);
    }
    store(out, (token * in.width) + column, chain);
  });
}

// One warp handles each pair of a token and one of its experts.
void combine_backward(LaunchContext& context, const CombineInputs& in, TypedPointer grad_out,
                      TypedPointer grad_rows, float* grad_weights) {
  for_each_row_by_warp(context, in.tokens * in.top_k, [=] __device__(Index choice, Index lane) {
    const Index row = in.positions[choice];
    if (!in_range(row, in.tokens * in.top_k)) return;
    const TypedPointer grad = offset_by(grad_out, choice / in.top_k * in.width);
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
