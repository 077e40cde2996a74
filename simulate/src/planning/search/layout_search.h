#pragma once

// Finds the best layouts on one count of GPUs, by branch and bound. A set of layouts is expanded,
// or a layout priced further, only while its lower bound is the least of all.

#include <atomic>

#include "planning/choice.h"
#include "planning/search/layout_space.h"
#include "planning/search/recomputation.h"

namespace twinrank::simulate {

struct SearchLimits {
  double room_bytes = 0;
  double budget_seconds = kUnlimited;
  /// Ends the search with the layouts that are already known to be the best, which may be none.
  std::function<bool()> should_stop;
};

/// On one cluster. Any thread may use it.
class LayoutSearch {
 public:
  LayoutSearch(const TrainingWork& work, const RecomputationChoices& recomputation,
               Pipelines& pipelines, const Cluster& cluster)
      : recomputation_(recomputation), model_(work, pipelines, cluster) {}

  /// Of those that fit, the best first. A layout's time counts for more where it rests on
  /// extrapolated collectives, by at most the model's median error.
  std::vector<WeighedCandidate> best(std::span<const LayoutFamily> families,
                                     const SearchLimits& limits);
  /// The one that needs the least memory.
  WeighedCandidate smallest(std::span<const LayoutFamily> families);

  double seconds_of(const Layout& layout);
  Timeline timeline_of(const Layout& layout);
  std::int64_t timed() const { return timed_; }

 private:
  WeighedCandidate candidate_of(const Layout& layout);

  const RecomputationChoices& recomputation_;
  PricedModel model_;
  std::atomic<std::int64_t> timed_ = 0;
};

}  // namespace twinrank::simulate
