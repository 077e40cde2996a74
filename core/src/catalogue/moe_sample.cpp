// Routes a sample of random tokens. Under a group limit, no formula says how often a token's
// choices fall together: a group that wins by its best two experts nearly always keeps one of them.

#include "moe_sample.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::entries {
namespace {

/// Keeps the `count` indices that have the largest keys, largest first.
void keep_best(std::vector<std::int32_t>& indices, std::int64_t count,
               const std::vector<float>& keys) {
  std::ranges::partial_sort(indices, indices.begin() + count, {},
                            [&](std::int32_t i) { return std::pair(-keys[i], i); });
  indices.resize(count);
}

std::vector<std::int32_t> choose_experts(const MoeConfig& config,
                                         const std::vector<float>& logits) {
  const auto size = static_cast<std::int32_t>(std::ssize(logits) / config.n_group());
  std::vector<std::int32_t> groups(config.n_group());
  std::iota(groups.begin(), groups.end(), 0);
  std::vector<float> group_scores(groups.size());
  std::vector<std::int32_t> experts;
  for (const std::int32_t group : groups) {
    experts.resize(size);
    std::iota(experts.begin(), experts.end(), group * size);
    keep_best(experts, std::min(size, 2), logits);
    // A softmax's denominator is the same for all groups, so it is left out.
    for (const std::int32_t expert : experts) {
      group_scores[group] += config.scoring_func() == ScoringFunc::sigmoid
                                 ? portable::sigmoid(logits[expert])
                                 : portable::exp(logits[expert]);
    }
  }
  keep_best(groups, config.topk_group(), group_scores);
  experts.clear();
  for (const std::int32_t group : groups) {
    for (std::int32_t i = 0; i < size; ++i) experts.push_back((group * size) + i);
  }
  keep_best(experts, config.top_k(), logits);
  return experts;
}

/// The logits have the means `bias`, and are otherwise distributed as generated ones are.
RoutedSample route_random_tokens(const MoeConfig& config, const std::vector<float>& bias,
                                 std::int64_t tokens, internal::Random& random) {
  RoutedSample sample{.tokens = tokens, .counts = std::vector<std::int64_t>(bias.size())};
  std::vector<float> logits(bias.size());
  for (std::int64_t token = 0; token < tokens; ++token) {
    for (std::size_t e = 0; e < bias.size(); ++e) {
      logits[e] = bias[e] + (kLogitDeviation * random.bell());
    }
    for (const std::int32_t expert : choose_experts(config, logits)) {
      sample.chosen.push_back(expert);
      ++sample.counts[expert];
    }
  }
  return sample;
}

}  // namespace

RoutedSample sample_routing(const MoeConfig& config, std::span<const std::int64_t> popularity) {
  // With 256 experts, a node's count has a sampling error of under 1%.
  constexpr std::int64_t kLogits = std::int64_t{1} << 22;
  constexpr std::int64_t kMostTokens = 16'384;
  constexpr std::int64_t kFittingRounds = 8;
  const std::int64_t tokens =
      std::clamp(kLogits / std::ssize(popularity), kFittingRounds, kMostTokens);
  const std::int64_t round_tokens = tokens / kFittingRounds;
  const double scale = static_cast<double>(round_tokens * config.top_k()) /
                       std::max(1.0, std::accumulate(popularity.begin(), popularity.end(), 0.0));

  // The bias is fitted on smaller samples. A limit amplifies any difference between groups, so each
  // round takes only half of the step that would correct an expert on its own.
  internal::Random random(/*seed=*/0);
  std::vector<float> bias(popularity.size());
  for (std::int64_t round = 0; round < kFittingRounds; ++round) {
    const RoutedSample trial = route_random_tokens(config, bias, round_tokens, random);
    for (std::size_t e = 0; e < bias.size(); ++e) {
      // Adding 1 keeps the logarithm finite for an expert that is not wanted, or was not chosen.
      const double wanted = (scale * static_cast<double>(popularity[e])) + 1;
      const auto got = static_cast<double>(trial.counts[e] + 1);
      bias[e] += portable::log(static_cast<float>(wanted / got)) / 2;
    }
  }
  return route_random_tokens(config, bias, tokens, random);
}

}  // namespace twinrank::entries
