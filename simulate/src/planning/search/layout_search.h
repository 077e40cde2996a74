#pragma once

// Finds the best layouts by branch and bound. A layout is estimated further only while its lower
// bound is the least of all, so most never get past their sizes.

#include <atomic>

#include "planning/layout_space.h"
#include "planning/training_step.h"

namespace twinrank::simulate {

/// On one cluster. Any thread may use it.
class LayoutSearch {
 public:
  LayoutSearch(const TrainingJob& job, const LayoutSpace& space, const Cluster& cluster)
      : job_(job), space_(space), regions_(job.model, job.sequence_tokens, cluster) {}

  /// Of those that fit, the fastest first.
  std::vector<Candidate> fastest(std::span<const Layout> layouts, double room_bytes);
  Candidate smallest(std::span<const Layout> layouts);

  TrainingStep step_of(const Layout& layout, Knowledge knowledge = Knowledge::all);
  std::int64_t timed() const { return timed_; }

 private:
  Candidate candidate_of(const TrainingStep& step, const Layout& layout) const;

  const TrainingJob& job_;
  const LayoutSpace& space_;
  Regions regions_;
  std::atomic<std::int64_t> timed_ = 0;
};

}  // namespace twinrank::simulate
