#include "planning/schedules/schedule_time.h"

#include <algorithm>
#include <stdexcept>

namespace twinrank::simulate {
namespace {

/// When each chunk has the input of each of its passes.
class Arrivals {
 public:
  static constexpr double kNotYet = -1;

  Arrivals(const PipelineShape& shape, double send_seconds)
      : shape_(shape),
        send_seconds_(send_seconds),
        seconds_(std::size_t{2} * shape.chunks() * shape.micro_batches, kNotYet) {
    std::fill_n(seconds_.begin(), shape.micro_batches, 0);
  }

  double of(const Action& action) const {
    if (action.kind == Action::Kind::weight_gradient) return 0;
    return seconds_[index(hop_of(action), action.micro_batch)];
  }

  void send_result(const Action& action, int stage, double end_seconds) {
    const int hop = hop_of(action) + 1;
    if (action.kind == Action::Kind::weight_gradient || hop == 2 * shape_.chunks()) return;
    const bool stays = shape_.stage_of(std::min(hop, (2 * shape_.chunks()) - 1 - hop)) == stage;
    seconds_[index(hop, action.micro_batch)] = end_seconds + (stays ? 0 : send_seconds_);
  }

 private:
  /// A micro-batch's passes in order: forward through the chunks, and backward through them.
  int hop_of(const Action& action) const {
    return action.kind == Action::Kind::forward ? action.chunk
                                                : (2 * shape_.chunks()) - 1 - action.chunk;
  }
  std::size_t index(int hop, int micro_batch) const {
    return (static_cast<std::size_t>(hop) * shape_.micro_batches) + micro_batch;
  }

  const PipelineShape& shape_;
  double send_seconds_;
  std::vector<double> seconds_;
};

}  // namespace

double PassSeconds::of(const Action& action) const {
  const double overlaps = action.is_in_steady_state ? 1 : 0;
  switch (action.kind) {
    case Action::Kind::forward:
      return forward - (overlaps * hidden_forward);
    case Action::Kind::backward:
      return backward() - (overlaps * hidden_backward);
    case Action::Kind::input_gradient:
      return input_gradient - (overlaps * hidden_backward);
    case Action::Kind::weight_gradient:
      break;
  }
  return weight_gradient;
}

void PassSeconds::add(const PassSeconds& other, double times) {
  forward += times * other.forward;
  input_gradient += times * other.input_gradient;
  weight_gradient += times * other.weight_gradient;
  hidden_forward += times * other.hidden_forward;
  hidden_backward += times * other.hidden_backward;
}

// Each sweep takes every stage as far as it can go. Sweeps change direction, as the messages do.
std::vector<double> run_schedule(const ScheduleTable& table, std::span<const PassSeconds> chunks,
                                 double send_seconds, std::vector<double> stage_seconds,
                                 const ActionListener& listener) {
  const int stages = table.shape.stages;
  Arrivals arrivals(table.shape, send_seconds);
  std::vector<std::size_t> done(stages);
  std::size_t left = 0;
  for (const std::vector<Action>& actions : table.by_stage) left += actions.size();
  for (int sweep = 0; left > 0; ++sweep) {
    const std::size_t left_before = left;
    for (int i = 0; i < stages; ++i) {
      const int stage = sweep % 2 == 0 ? i : stages - 1 - i;
      for (const Action& action : std::span(table.by_stage[stage]).subspan(done[stage])) {
        if (arrivals.of(action) == Arrivals::kNotYet) break;
        const double start = std::max(stage_seconds[stage], arrivals.of(action));
        stage_seconds[stage] = start + chunks[action.chunk].of(action);
        arrivals.send_result(action, stage, stage_seconds[stage]);
        if (listener) listener(stage, action, start, stage_seconds[stage]);
        ++done[stage];
        --left;
      }
    }
    if (left == left_before) throw std::logic_error("a pipeline schedule deadlocks");
  }
  return stage_seconds;
}

}  // namespace twinrank::simulate
