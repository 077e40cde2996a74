#include "planning/layout_search.h"

#include <queue>

namespace twinrank::simulate {
namespace {

/// A layout, and what is known of the figure that is to be least.
struct Bounded {
  auto operator<=>(const Bounded&) const = default;

  double bound = 0;
  std::size_t layout = 0;
  Knowledge knowledge = Knowledge::sizes;
};

using LeastFirst = std::priority_queue<Bounded, std::vector<Bounded>, std::greater<>>;

Knowledge next_after(Knowledge knowledge) {
  return static_cast<Knowledge>(static_cast<int>(knowledge) + 1);
}

}  // namespace

TrainingStep LayoutSearch::step_of(const Layout& layout, Knowledge knowledge) {
  return {job_, layout, space_.chunks_of(layout), regions_, knowledge};
}

Candidate LayoutSearch::candidate_of(const TrainingStep& step, const Layout& layout) const {
  Candidate candidate = step.explained();
  const std::vector<std::int64_t> layers = space_.layers_of(layout);
  if (std::ranges::min(layers) != std::ranges::max(layers)) candidate.layout.set("stages", layers);
  return candidate;
}

std::vector<Candidate> LayoutSearch::fastest(std::span<const Layout> layouts, double room_bytes) {
  LeastFirst open;
  std::map<std::size_t, TrainingStep> finished;
  const auto learn = [&](std::size_t layout, Knowledge knowledge) {
    TrainingStep step = step_of(layouts[layout], knowledge);
    if (knowledge == Knowledge::all) ++timed_;
    if (step.memory().total_bytes() > room_bytes) return;
    open.push({step.seconds(), layout, knowledge});
    if (knowledge == Knowledge::all) finished.emplace(layout, std::move(step));
  };
  for (std::size_t i = 0; i < layouts.size(); ++i)
    learn(i, job_.prunes ? Knowledge::sizes : Knowledge::all);

  std::vector<Candidate> best;
  while (!open.empty() && std::ssize(best) < job_.layouts_per_count) {
    const auto [bound, layout, knowledge] = open.top();
    open.pop();
    if (knowledge == Knowledge::all) {
      best.push_back(candidate_of(finished.at(layout), layouts[layout]));
    } else {
      learn(layout, next_after(knowledge));
    }
  }
  return best;
}

Candidate LayoutSearch::smallest(std::span<const Layout> layouts) {
  LeastFirst open;
  const auto learn = [&](std::size_t layout, Knowledge knowledge) {
    open.push({step_of(layouts[layout], knowledge).memory().total_bytes(), layout, knowledge});
  };
  for (std::size_t i = 0; i < layouts.size(); ++i)
    learn(i, job_.prunes ? Knowledge::sizes : Knowledge::units);
  while (open.top().knowledge == Knowledge::sizes) {
    const std::size_t layout = open.top().layout;
    open.pop();
    learn(layout, Knowledge::units);
  }
  ++timed_;
  const Layout& layout = layouts[open.top().layout];
  return candidate_of(step_of(layout), layout);
}

}  // namespace twinrank::simulate
