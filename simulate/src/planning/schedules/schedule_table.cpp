#include "planning/schedules/schedule_table.h"

#include <algorithm>
#include <array>
#include <deque>

#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {
namespace {

/// Appends a stage's actions. Each chunk takes its micro-batches in order.
class StageActions {
 public:
  StageActions(const PipelineShape& shape, int stage)
      : shape_(shape), stage_(stage), forwards_(shape.interleave), backwards_(shape.interleave) {}

  void forward(int nth) { add(Action::Kind::forward, nth, forwards_); }
  void backward(int nth) { add(Action::Kind::backward, nth, backwards_); }
  /// Leaves the weights' gradient for a later call of `weight_gradient`.
  void input_gradient(int nth) {
    add(Action::Kind::input_gradient, nth, backwards_);
    deferred_.push_back(actions_.back());
  }
  void weight_gradient() {
    actions_.emplace_back(deferred_.front()).kind = Action::Kind::weight_gradient;
    deferred_.pop_front();
  }
  int deferred() const { return static_cast<int>(deferred_.size()); }

  std::vector<Action> finish() {
    while (deferred() > 0) weight_gradient();
    const auto is_forward = [](const Action& each) { return each.kind == Action::Kind::forward; };
    const auto first_backward = std::ranges::find_if_not(actions_, is_forward);
    const auto end = std::ranges::find_if(actions_.rbegin(), actions_.rend(), is_forward).base();
    for (auto action = first_backward; action < end; ++action) action->is_in_steady_state = true;
    return std::move(actions_);
  }

 private:
  void add(Action::Kind kind, int nth, std::vector<int>& done) {
    actions_.push_back({kind, shape_.chunk_of(stage_, nth), done[nth]++});
  }

  const PipelineShape& shape_;
  int stage_;
  std::vector<int> forwards_, backwards_;
  std::deque<Action> deferred_;
  std::vector<Action> actions_;
};

// Megatron-LM's 1F1B. Micro-batches go in rounds of at least one for each stage, and a round takes
// all of a stage's chunks in turn. The zero-bubble schedule, ZB-H1 of Qi et al., has the same order
// but lets stage s run its weights' gradients s backward passes late, where they fill the bubble.
std::vector<Action> one_f_one_b(const PipelineShape& shape, int stage) {
  const int rounds = std::max(1, shape.micro_batches / shape.stages);
  std::vector<int> turns;
  for (int round = 0; round < rounds; ++round) {
    const int size = (shape.micro_batches + rounds - 1 - round) / rounds;
    for (int nth = 0; nth < shape.interleave; ++nth) turns.insert(turns.end(), size, nth);
  }
  const int passes = static_cast<int>(turns.size());
  const int later_stages = shape.stages - 1 - stage;
  const auto largest_round = static_cast<int>(internal::divide_up(shape.micro_batches, rounds));
  const int warm_up =
      std::min(passes, shape.interleave == 1
                           ? later_stages
                           : (2 * later_stages) + ((shape.interleave - 1) * largest_round));
  StageActions actions(shape, stage);
  for (int n = 0; n < passes + warm_up; ++n) {
    if (n < passes) actions.forward(turns[n]);
    if (n < warm_up) continue;
    const int nth = shape.interleave - 1 - turns[n - warm_up];
    if (shape.schedule == Schedule::one_f_one_b) {
      actions.backward(nth);
      continue;
    }
    actions.input_gradient(nth);
    if (actions.deferred() > stage) actions.weight_gradient();
  }
  return actions.finish();
}

// DeepSeek's DualPipeV. A stage's chunk 0 lies on the way down the V, and its chunk 1 on the way
// up.
std::vector<Action> dualpipev(const PipelineShape& shape, int stage) {
  const int later_stages = shape.stages - 1 - stage;
  StageActions actions(shape, stage);
  for (int n = 0; n < 2 * later_stages; ++n) actions.forward(0);
  for (int n = 0; n <= stage; ++n) {
    actions.forward(0);
    actions.forward(1);
  }
  for (int n = 0; n < later_stages; ++n) {
    actions.input_gradient(1);
    actions.weight_gradient();
    actions.forward(1);
  }
  // The steady state, which goes on without chunk 0's forward passes once those have run out.
  const int left_in_chunk_0 = shape.micro_batches - (2 * later_stages) - stage - 1;
  for (int n = 0; n < left_in_chunk_0 + later_stages; ++n) {
    if (n < left_in_chunk_0) actions.forward(0);
    actions.backward(1);
    actions.forward(1);
    actions.backward(0);
  }
  // The later half of these backward passes leave their weights' gradients for the bubble.
  for (int n = 0; n < 2 * (stage + 1); ++n)
    n <= stage ? actions.backward(1 - (n % 2)) : actions.input_gradient(1 - (n % 2));
  for (int n = 0; n < later_stages; ++n) {
    actions.weight_gradient();
    actions.input_gradient(0);
  }
  return actions.finish();
}

}  // namespace

int PipelineShape::stage_of(int chunk) const {
  const bool is_on_the_way_up = schedule == Schedule::dualpipev && chunk >= stages;
  return is_on_the_way_up ? chunks() - 1 - chunk : chunk % stages;
}

int PipelineShape::chunk_of(int stage, int nth) const {
  const bool is_on_the_way_up = schedule == Schedule::dualpipev && nth == 1;
  return is_on_the_way_up ? chunks() - 1 - stage : stage + (nth * stages);
}

ScheduleTable::ScheduleTable(const PipelineShape& pipeline) : shape(pipeline) {
  for (int stage = 0; stage < shape.stages; ++stage) {
    by_stage.push_back(shape.schedule == Schedule::dualpipev ? dualpipev(shape, stage)
                                                             : one_f_one_b(shape, stage));
  }
}

}  // namespace twinrank::simulate
