#pragma once

// The search over GPU counts: the best layouts of each offer on each count.

#include <deque>
#include <map>
#include <vector>

#include "planning/search/layout_search.h"

namespace twinrank::simulate {

class GpuCountSearch {
 public:
  /// Throws InputError if no layout is possible.
  GpuCountSearch(const TrainingWork& work, const PlanOptions& options);

  /// Returns the candidates, and sets the plan's counts of layouts that were considered and timed.
  std::vector<WeighedCandidate> run(Plan& plan);
  /// Whether counts were left out because the caller asked to stop.
  bool was_stopped() const { return was_stopped_; }

  double seconds_on(const Candidate& each, const Cluster& cluster);
  Timeline timeline_of(const Candidate& each);

 private:
  struct Place {
    std::size_t offer;
    int gpus;
  };

  struct Cell {
    std::int64_t layouts = 0;
    std::vector<WeighedCandidate> best;
  };

  bool should_stop() const;
  void search(const std::vector<Place>& places);
  std::vector<int> finer_counts(std::size_t offer) const;
  void add_closest(std::size_t offer);

  const TrainingWork& work_;
  const PlanOptions& options_;
  LayoutSpace space_;
  RecomputationChoices recomputation_;
  Pipelines pipelines_;
  std::deque<LayoutSearch> searches_;
  std::vector<std::map<int, Cell>> found_;
  std::atomic<bool> was_stopped_ = false;
  std::atomic<bool> has_any_fit_ = false;
};

}  // namespace twinrank::simulate
