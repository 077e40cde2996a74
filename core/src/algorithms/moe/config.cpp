// Checks a MoeConfig's values. What depends on the number of experts is checked by the router.

#include <cmath>

#include "twinrank/core/algorithms/moe_layer.h"
#include "twinrank/core/internal/format.h"

namespace twinrank {

MoeConfig& MoeConfig::scoring_func(ScoringFunc function) {
  scoring_func_ = function;
  return *this;
}

MoeConfig& MoeConfig::norm_topk_prob(bool renormalise) {
  norm_topk_prob_ = renormalise;
  return *this;
}

MoeConfig& MoeConfig::routed_scaling_factor(float factor) {
  if (!std::isfinite(factor)) {
    internal::refuse("routed_scaling_factor is {} in float32; use a finite number, such as 2.5",
                     factor);
  }
  routed_scaling_factor_ = factor;
  return *this;
}

MoeConfig& MoeConfig::group_limit(std::int64_t n_group, std::int64_t topk_group) {
  if (topk_group < 1 || topk_group > n_group) {
    internal::refuse("topk_group is {}, and n_group is {}; use a topk_group from 1 to n_group",
                     topk_group, n_group);
  }
  n_group_ = n_group;
  topk_group_ = topk_group;
  return *this;
}

MoeConfig& MoeConfig::dispatcher(MoeDispatcher dispatcher) {
  dispatcher_ = dispatcher;
  return *this;
}

MoeConfig& MoeConfig::ranks_per_node(std::int64_t ranks) {
  if (ranks < 0) {
    internal::refuse("ranks_per_node is {}; use a number of ranks, or 0 for the default", ranks);
  }
  ranks_per_node_ = ranks;
  return *this;
}

MoeConfig& MoeConfig::fp8(bool quantises) {
  fp8_ = quantises;
  return *this;
}

}  // namespace twinrank
