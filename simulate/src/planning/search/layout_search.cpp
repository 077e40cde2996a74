#include "planning/search/layout_search.h"

#include <queue>

#include "planning/step/step_time.h"

namespace twinrank::simulate {
namespace {

/// How much of a node of the search is chosen and priced. Each level gives a higher lower bound.
enum class Level : std::uint8_t { split, schedule, sharding, timed };

struct SearchNode {
  /// Ties go to the node that is least far, and then to the earlier layout.
  bool operator>(const SearchNode& other) const {
    return std::tie(bound, level, place) > std::tie(other.bound, other.level, other.place);
  }

  double bound = 0;
  Level level = Level::split;
  /// Indices of the family, and of its split, schedule and sharding.
  std::array<std::size_t, 4> place{};
  const ModelCosts* costs = nullptr;
  Layout layout;
};

using LeastFirst = std::priority_queue<SearchNode, std::vector<SearchNode>, std::greater<>>;

/// Calls `visit` with a node for each split of each family, whose bound is not yet set.
void for_each_split(std::span<const LayoutFamily> families, PricedModel& model, const auto& visit) {
  for (std::size_t family = 0; family < families.size(); ++family) {
    for (std::size_t split = 0; split < families[family].splits.size(); ++split) {
      const Layout& layout = families[family].splits[split];
      visit(SearchNode{0, Level::split, {family, split}, &model.costs_of(layout), layout});
    }
  }
}

/// The nodes of the next level, which choose a schedule or a sharding.
void for_each_child(std::span<const LayoutFamily> families, const SearchNode& node,
                    const auto& visit) {
  const LayoutFamily& family = families[node.place[0]];
  const bool chooses_schedule = node.level == Level::split;
  SearchNode child = node;
  child.level = chooses_schedule ? Level::schedule : Level::sharding;
  for (std::size_t i = 0; i < (chooses_schedule ? family.schedules : family.shardings).size();
       ++i) {
    child.place[chooses_schedule ? 2 : 3] = i;
    child.layout = family.layout(child.place[1], child.place[2], child.place[3]);
    visit(child);
  }
}

double median_error_of(const TrainingWork& work) {
  return work.settings.framework.error_of(work.kind()).median_percent / 100;
}

/// The open nodes of one search for the fastest layouts.
class Frontier {
 public:
  Frontier(PricedModel& model, const RecomputationChoices& recomputation,
           std::span<const LayoutFamily> families, const SearchLimits& limits)
      : model_(model), recomputation_(recomputation), families_(families), limits_(limits) {
    // The mean stage does its share of every micro-batch, and some micro-batch visits every stage.
    for_each_split(families, model_, [&](const SearchNode& node) {
      const PassSeconds& total = node.costs->total_seconds;
      const double shares = 1.0 * model_.work.micro_batches(node.layout) / node.layout.pp;
      add(node, std::max(shares * total.steady(), total.steady() - total.weight_gradient));
    });
  }

  std::optional<Layout> next_best() {
    // Asking may take Python's lock, so it is not done for every node.
    constexpr int kNodesPerPoll = 1024;
    for (int nodes = 1; !open_.empty(); ++nodes) {
      if (nodes % kNodesPerPoll == 0 && limits_.should_stop()) break;
      const SearchNode node = open_.top();
      open_.pop();
      if (node.level == Level::timed) return node.layout;
      refine(node);
    }
    return std::nullopt;
  }

  std::int64_t timed() const { return timed_; }

 private:
  // A layout that misses the budget comes after all that meet it. Without pruning, every bound is
  // 0.
  void add(SearchNode node, double seconds, double extrapolated_share = 0) {
    const double doubt = seconds > limits_.budget_seconds ? 1 : extrapolated_share;
    const bool counts = model_.work.job.prunes || node.level == Level::timed;
    node.bound = counts ? seconds * (1 + (doubt * median_error_of(model_.work))) : 0;
    open_.push(node);
  }

  void refine(SearchNode node) {
    if (node.level == Level::sharding) {
      const StepParts step(model_, *node.costs, node.layout);
      const StepTime time(step);
      const double seconds = time.seconds();
      ++timed_;
      node.level = Level::timed;
      add(node, seconds, std::min(1.0, time.extrapolated_seconds() / seconds));
      return;
    }
    for_each_child(families_, node, [&](SearchNode child) {
      StepParts step(model_, *child.costs, child.layout);
      if (child.level == Level::schedule) {
        add(child, least_pipeline_seconds(step));
      } else if (recomputation_.fit(step, limits_.room_bytes)) {
        child.layout = step.layout;
        add(child, StepTime(step).least_seconds());
      }
    });
  }

  PricedModel& model_;
  const RecomputationChoices& recomputation_;
  std::span<const LayoutFamily> families_;
  const SearchLimits& limits_;
  LeastFirst open_;
  std::int64_t timed_ = 0;
};

}  // namespace

std::vector<WeighedCandidate> LayoutSearch::best(std::span<const LayoutFamily> families,
                                                 const SearchLimits& limits) {
  Frontier frontier(model_, recomputation_, families, limits);
  std::vector<WeighedCandidate> found;
  while (std::ssize(found) < model_.work.job.layouts_per_count) {
    const std::optional<Layout> layout = frontier.next_best();
    if (!layout) break;
    found.push_back(candidate_of(*layout));
  }
  timed_ += frontier.timed();
  return found;
}

// Of two layouts with equal memory, the faster is taken.
WeighedCandidate LayoutSearch::smallest(std::span<const LayoutFamily> families) {
  LeastFirst open;
  for_each_split(families, model_, [&](SearchNode node) {
    if (model_.work.job.prunes)
      node.bound = least_memory_bytes(model_.work.settings, *node.costs, node.layout);
    open.push(node);
  });
  std::optional<SearchNode> least;
  double least_seconds = kUnlimited;
  while (!open.empty() && (!least || open.top().bound <= least->bound)) {
    SearchNode node = open.top();
    open.pop();
    if (node.level != Level::sharding) {
      for_each_child(families, node, [&](const SearchNode& child) { open.push(child); });
      continue;
    }
    StepParts step(model_, *node.costs, node.layout);
    if (least && least_state_bytes(step) > least->bound) continue;
    node.bound = recomputation_.minimise_memory(step);
    node.layout = step.layout;
    if (least && node.bound > least->bound) continue;
    const double seconds = StepTime(step).least_seconds();
    if (!least || std::tie(node.bound, seconds, node.place) <
                      std::tie(least->bound, least_seconds, least->place)) {
      std::tie(least, least_seconds) = std::pair(node, seconds);
    }
  }
  ++timed_;
  return candidate_of(least.value_or(SearchNode{}).layout);
}

double LayoutSearch::seconds_of(const Layout& layout) {
  return StepTime(StepParts(model_, model_.costs_of(layout), layout)).seconds();
}

Timeline LayoutSearch::timeline_of(const Layout& layout) {
  return StepTime(StepParts(model_, model_.costs_of(layout), layout)).timeline();
}

WeighedCandidate LayoutSearch::candidate_of(const Layout& layout) {
  const StepParts step(model_, model_.costs_of(layout), layout);
  const StepMemory memory = peak_memory(step);
  Candidate candidate{.gpus = layout.gpus(),
                      .layout = to_parameters(layout),
                      .peak_memory_bytes = memory.total_bytes(),
                      .memory_parts = {{"weights", memory.weight_bytes},
                                       {"gradients", memory.gradient_bytes},
                                       {"optimizer", memory.optimizer_bytes},
                                       {"activations", memory.activation_bytes},
                                       {"buffers", memory.buffer_bytes}}};
  const StepTime time(step);
  time.explain(candidate);
  const TrainingWork& work = model_.work;
  candidate.flops_per_second = work.flops_per_token *
                               static_cast<double>(work.job.tokens_per_step) / candidate.seconds /
                               layout.gpus();
  const std::vector<std::int64_t>& layers = step.pipeline.layers_of_chunks;
  if (std::ranges::min(layers) != std::ranges::max(layers)) candidate.layout.set("stages", layers);
  const double share = std::min(1.0, time.extrapolated_seconds() / candidate.seconds);
  return {std::move(candidate), 1 + (share * median_error_of(work)), share};
}

}  // namespace twinrank::simulate
