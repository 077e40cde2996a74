#pragma once

// The two constants that were fitted to whole training steps: the 22B and 530B runs of Korthikanti
// et al. (arXiv:2205.05198). docs/planning.md has the method, and the tests hold its figures.

#include <algorithm>
#include <utility>

#include "cost/prices/kernels.h"
#include "twinrank/core/internal/cluster_settings.h"

namespace twinrank::simulate {

/// Of the rate that a long product has in a benchmark of its own, for products and attention.
constexpr double kSustainedArithmeticShare = 0.8;
/// Of the memory's peak rate.
constexpr double kSustainedMemoryShare = 0.8;

constexpr const char* kStepAccuracy =
    "Four published training steps on A100s that no constant was fitted to are off by 3.1% on "
    "average, and by 5.2% at worst. Five on H100s are within 9%, and activation memory is within "
    "3%. All are dense models at up to 4,096 tokens, so experts and long context rest on single "
    "kernels and collectives alone.";

/// A GPU that never rests runs even its short kernels at the clock of a long one.
inline Cluster under_sustained_load(Cluster cluster) {
  const double long_efficiency =
      cluster.gemm.efficiency / std::exchange(cluster.gemm.long_factor, 1);
  cluster.gemm.efficiency = std::min(1.0, kSustainedArithmeticShare * long_efficiency);
  cluster.attention = attention_model(cluster, std::exchange(cluster.extension->attention_library,
                                                             internal::AttentionLibrary::generic));
  cluster.attention.efficiency *= kSustainedArithmeticShare;
  if (internal::source_of(cluster, "gpu.memory_efficiency") != Source::given) {
    cluster.gpu.memory_efficiency = kSustainedMemoryShare;
  }
  return cluster;
}

}  // namespace twinrank::simulate
