// The MoE's router: scores, top-k and weights, and their backward pass.
//
// A *choice* is one of a token's top-k experts. A *chain* is a sum by sequential FMAs that starts
// from +0. docs/arithmetic.md fixes the order of each sum, and the `portable::` functions give the
// same bits on a CPU and on a GPU.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// An expert, or a group of experts, that top-k might choose.
struct Candidate {
  float key = 0;
  /// Negative if there is no candidate.
  std::int32_t index = -1;
};

/// The top-k order: the larger key first, and on a tie the lower index. The order is total, so the
/// result does not depend on how the lanes split the candidates.
TWINRANK_DEVICE bool precedes(Candidate a, Candidate b) {
  return portable::outranks(a.key, b.key) ||
         (!portable::outranks(b.key, a.key) && a.index < b.index);
}

TWINRANK_DEVICE Candidate better(Candidate a, Candidate b) {
  return b.index < 0 || (a.index >= 0 && precedes(a, b)) ? a : b;
}

/// The best of `count` candidates that ranks below `previous`. Each lane scans every 32nd
/// candidate, and a butterfly shuffle gives all lanes the warp's best. Top-k is k calls of this
/// function. An empty `previous` gives the best of all.
template <typename GetCandidate>
TWINRANK_DEVICE Candidate next_best(Index count, Index lane, Candidate previous,
                                    const GetCandidate& candidate_at) {
  Candidate best;
  for (Index i = lane; i < count; i += kWarpLanes) {
    const Candidate candidate = candidate_at(static_cast<std::int32_t>(i));
    if (previous.index < 0 || precedes(previous, candidate)) best = better(best, candidate);
  }
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
    best = better(best, {__shfl_xor_sync(kAllLanes, best.key, distance),
                         __shfl_xor_sync(kAllLanes, best.index, distance)});
  }
  return best;
}

/// One token's experts, as top-k sees them.
struct TokenExperts {
  const float* logits;
  float* scores;
  /// Optional.
  TypedPointer bias;
  Index count;

  /// What an expert adds to the score of its group.
  TWINRANK_DEVICE float value(Index expert) const {
    return bias.data != nullptr ? scores[expert] + load(bias, expert) : scores[expert];
  }
  TWINRANK_DEVICE Candidate candidate(std::int32_t expert) const {
    return {bias.data != nullptr ? value(expert) : logits[expert], expert};
  }
};

TWINRANK_DEVICE void write_softmax(const TokenExperts& experts, Index lane) {
  // The softmax subtracts the largest logit, so that no exponential overflows.
  const float shift = next_best(experts.count, lane, {}, [&](std::int32_t e) {
                        return Candidate{experts.logits[e], e};
                      }).key;
  for (Index e = lane; e < experts.count; e += kWarpLanes) {
    experts.scores[e] = portable::exp(experts.logits[e] - shift);
  }
  // Each lane's chain reads values that other lanes wrote, and that other lanes overwrite next.
  __syncwarp();
  const float sum = warp_dot(experts.count, static_cast<int>(lane),
                             [&](Index e) { return Factors{experts.scores[e], 1}; });
  __syncwarp();
  for (Index e = lane; e < experts.count; e += kWarpLanes) {
    store(experts.scores, e, experts.scores[e] / sum);
  }
}

TWINRANK_DEVICE void write_sigmoids(const TokenExperts& experts, Index lane) {
  for (Index e = lane; e < experts.count; e += kWarpLanes) {
    store(experts.scores, e, portable::sigmoid(experts.logits[e]));
  }
}

/// The sum of the values of the two best experts among the `size` that start at `first`.
TWINRANK_DEVICE float group_score(const TokenExperts& experts, std::int32_t first,
                                  std::int32_t size) {
  Candidate best;
  Candidate second;
  for (std::int32_t expert = first; expert < first + size; ++expert) {
    const Candidate candidate = experts.candidate(expert);
    const Candidate winner = better(best, candidate);
    second = winner.index == expert ? best : better(second, candidate);
    best = winner;
  }
  const float value = experts.value(best.index);
  return second.index < 0 ? value : value + experts.value(second.index);
}

/// Which experts of one token may be chosen: those whose group does not rank below `last`.
struct GroupLimit {
  /// Null if there is no limit.
  const float* scores = nullptr;
  std::int32_t size = 1;
  Candidate last;

  TWINRANK_DEVICE bool allows(std::int32_t expert) const {
    if (scores == nullptr) return true;
    const std::int32_t group = expert / size;
    return !precedes(last, {scores[group], group});
  }
};

/// `scores` receives the groups' scores.
TWINRANK_DEVICE GroupLimit limit_groups(const internal::RouterSettings& settings,
                                        const TokenExperts& experts, float* scores, Index lane) {
  const auto groups = static_cast<std::int32_t>(settings.n_group);
  GroupLimit limit{scores, static_cast<std::int32_t>(experts.count) / groups, {}};
  // A lane ranks only the groups that it scored, so it needs no barrier until the end.
  for (auto group = static_cast<std::int32_t>(lane); group < groups; group += kWarpLanes) {
    scores[group] = group_score(experts, group * limit.size, limit.size);
  }
  for (Index taken = 0; taken < settings.topk_group; ++taken) {
    limit.last = next_best(groups, lane, limit.last,
                           [&](std::int32_t group) { return Candidate{scores[group], group}; });
  }
  __syncwarp();
  return limit;
}

TWINRANK_DEVICE internal::Choices choices_of(const Routing& routing, Index token) {
  return {routing.probabilities + (token * routing.experts),
          routing.chosen + (token * routing.top_k), routing.top_k};
}

TWINRANK_DEVICE internal::ChoiceGradients gradients_of(const Routing& routing,
                                                       const float* grad_weights, Index token) {
  return {routing.settings, choices_of(routing, token), grad_weights + (token * routing.top_k)};
}

/// g [tokens, experts], the gradient of the probabilities: each weight's gradient at its expert's
/// index, and 0 for the experts that were not chosen.
const float* scatter_gradients(LaunchContext& context, const Routing& routing,
                               const float* grad_weights) {
  auto* scattered = zeroed_scratch<float>(context, routing.tokens * routing.experts);
  for_each_index(context, routing.tokens, [=] __device__(Index token) {
    for (Index choice = token * routing.top_k; choice < (token + 1) * routing.top_k; ++choice) {
      const Index expert = routing.chosen[choice];
      if (in_range(expert, routing.experts)) {
        scattered[(token * routing.experts) + expert] +=
            grad_weights[choice] * routing.settings.routed_scaling_factor;
      }
    }
  });
  return scattered;
}

/// The softmax's backward pass is p[i] * dot(p, g[i] - g), and this kernel computes the dot
/// products, as [tokens, top_k + 1]. All unchosen experts have g[i] = 0, so they share the last
/// slot.
const float* centered_gradients(LaunchContext& context, const Routing& routing,
                                const float* scattered) {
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

void plain_softmax_backward(LaunchContext& context, const Routing& routing,
                            const float* grad_weights, float* grad_logits) {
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

}  // namespace

// One warp handles each token. Each stage reads what other lanes wrote in the stage before.
void route(LaunchContext& context, const float* logits, TypedPointer selection_bias,
           const Routing& routing, float* weights) {
  const internal::RouterSettings settings = routing.settings;
  float* group_scores = settings.limits_groups()
                            ? context.scratch<float>(routing.tokens * settings.n_group)
                            : nullptr;
  for_each_row_by_warp(context, routing.tokens, [=] __device__(Index token, Index lane) {
    const Index first = token * routing.experts;
    const TokenExperts experts{logits + first, routing.probabilities + first, selection_bias,
                               routing.experts};
    if (settings.sigmoid) {
      write_sigmoids(experts, lane);
    } else {
      write_softmax(experts, lane);
    }
    __syncwarp();
    GroupLimit limit;
    if (settings.limits_groups()) {
      limit = limit_groups(settings, experts, group_scores + (token * settings.n_group), lane);
    }
    Candidate best;
    for (Index choice = 0; choice < routing.top_k; ++choice) {
      best = next_best(experts.count, lane, best, [&](std::int32_t expert) {
        return limit.allows(expert) ? experts.candidate(expert) : Candidate{};
      });
      if (lane == 0) routing.chosen[(token * routing.top_k) + choice] = best.index;
    }
    __syncwarp();
    const internal::Choices choices = choices_of(routing, token);
    for (Index choice = lane; choice < routing.top_k; choice += kWarpLanes) {
      store(weights, (token * routing.top_k) + choice,
            choices.score(choice) / choices.divisor(settings) * settings.routed_scaling_factor);
    }
  });
}

void route_backward(LaunchContext& context, const Routing& routing, const float* grad_weights,
                    float* grad_logits) {
  if (routing.settings.is_plain_softmax()) {
    plain_softmax_backward(context, routing, grad_weights, grad_logits);
    return;
  }
  for_each_row_by_warp(context, routing.tokens, [=] __device__(Index token, Index lane) {
    const internal::ChoiceGradients gradients = gradients_of(routing, grad_weights, token);
    for (Index e = lane; e < routing.experts; e += kWarpLanes) {
      store(grad_logits, (token * routing.experts) + e, gradients.of_unchosen(e));
    }
  });
  // The chosen experts' entries are then overwritten, by one thread for each choice.
  for_each_index(context, routing.tokens * routing.top_k, [=] __device__(Index i) {
    const Index token = i / routing.top_k;
    const float gradient = gradients_of(routing, grad_weights, token).of_choice(i % routing.top_k);
    store(grad_logits, (token * routing.experts) + routing.chosen[i], gradient);
  });
}

}  // namespace twinrank::cuda::kernels
