#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "twinrank/core/algorithms/moe_layer.h"

namespace twinrank::entries {

/// The standard deviation of generated logits. If logits are log(p) plus Gumbel noise, an expert
/// has the top logit with probability p, and this is that noise's deviation, pi / sqrt(6). The
/// generated noise is close to normal instead, so tokens follow p only roughly.
constexpr float kLogitDeviation = 1.28F;

/// The experts that some random tokens chose.
struct RoutedSample {
  std::int64_t tokens = 0;
  /// [tokens, top_k]
  std::vector<std::int32_t> chosen;
  /// How often each expert occurs in `chosen`.
  std::vector<std::int64_t> counts;
};

/// Routes random tokens under the config's group limit, such that the experts' loads are close to
/// proportional to `popularity`. The same arguments give the same sample on every machine.
RoutedSample sample_routing(const MoeConfig& config, std::span<const std::int64_t> popularity);

}  // namespace twinrank::entries
