#pragma once

#include <deque>
#include <map>
#include <vector>

#include "planning/layout_search.h"

namespace twinrank::simulate {

/// What is known of each offer on each count of GPUs.
class Survey {
 public:
  Survey(const TrainingJob& job, const PlanOptions& options);

  void search_usual_counts();
  /// The usual counts may double from one to the next, which is too coarse to buy by.
  void search_below_the_answers();
  /// Adds the candidates, and the counts of layouts that were considered and timed.
  void fill(Plan& plan);

  double seconds_on(const Candidate& each, const Cluster& cluster) const;
  Timeline timeline_of(const Candidate& each);

 private:
  struct Place {
    std::size_t offer;
    int gpus;
  };

  struct Cell {
    std::int64_t layouts = 0;
    std::vector<Candidate> best;
  };

  void search(const std::vector<Place>& places);
  std::vector<int> finer_counts(std::size_t offer) const;
  void add_closest(std::size_t offer);

  const TrainingJob& job_;
  const PlanOptions& options_;
  LayoutSpace space_;
  std::deque<LayoutSearch> searches_;
  std::vector<std::map<int, Cell>> found_;
};

}  // namespace twinrank::simulate
