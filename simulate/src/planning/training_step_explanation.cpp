#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "cost/picoseconds.h"
#include "planning/training_step.h"

namespace twinrank::simulate {
namespace {

const char* traffic_of(Block block) {
  if (block == Block::attention) return "context parallelism";
  return block == Block::experts ? "expert parallelism" : "tensor parallelism";
}

void add_links_and_gaps(const std::string& traffic, const Effort& effort, Candidate& candidate) {
  for (const auto& [kind, link] : effort.links) {
    candidate.links.push_back({fmt::format("{}, for {}", kind, traffic), link.bytes,
                               link.busy_seconds / candidate.seconds});
  }
  for (const std::string& gap : effort.extrapolations) {
    if (std::ranges::count(candidate.extrapolations, gap) == 0)
      candidate.extrapolations.push_back(gap);
  }
}

}  // namespace

Candidate TrainingStep::explained() const {
  const StepMemory held = memory();
  Candidate candidate{.gpus = layout_.gpus(),
                      .layout = to_parameters(layout_),
                      .seconds = seconds(),
                      .peak_memory_bytes = held.total_bytes(),
                      .flops_per_second = useful_flops() / seconds() / layout_.gpus(),
                      .memory_parts = {{"weights", held.weight_bytes},
                                       {"gradients", held.gradient_bytes},
                                       {"optimizer", held.optimizer_bytes},
                                       {"activations", held.activation_bytes},
                                       {"buffers", held.buffer_bytes}}};
  explain_time(candidate);
  return candidate;
}

// Of the stage with the most to do. What it leaves of the step's time is the pipeline's.
void TrainingStep::explain_time(Candidate& candidate) const {
  const int stage = *std::ranges::max_element(std::views::iota(0, layout_.pp), {},
                                              [&](int each) { return busy_seconds(each); });
  const UnitCounts units = units_of(stage);
  Named<Effort> efforts;
  double recomputed_seconds = 0;
  for (const Unit unit : kUnits) {
    for (const Block block :
         units[unit] == 0 ? std::vector<Block>() : blocks_of(job_.model, unit)) {
      const BlockCost& cost = regions_.block(block, layout_);
      const double times = static_cast<double>(units[unit]) * micro_batches();
      const bool again = is_recomputed(block, unit, layout_.recompute);
      efforts[traffic_of(block)].add(cost.forward, again ? 2 * times : times);
      efforts[traffic_of(block)].add(cost.backward, times);
      if (again) recomputed_seconds += times * cost.forward.compute_seconds;
    }
  }
  candidate.time_parts = {{"compute", -recomputed_seconds}, {"recomputation", recomputed_seconds}};
  efforts["data parallelism"] = weight_effort(stage);
  for (const char* traffic :
       {"tensor parallelism", "context parallelism", "expert parallelism", "data parallelism"}) {
    const Effort& effort = efforts[traffic];
    candidate.time_parts.front().amount += effort.compute_seconds;
    candidate.time_parts.push_back(
        {traffic, std::max(0.0, effort.seconds - effort.compute_seconds)});
    add_links_and_gaps(traffic, effort, candidate);
  }
  add_links_and_gaps("the pipeline", pipeline_, candidate);
  candidate.time_parts.push_back({"optimizer", optimizer_seconds(0)});
  double left_seconds = candidate.seconds;
  for (const Part& part : candidate.time_parts) left_seconds -= part.amount;
  candidate.time_parts.push_back({"pipeline", std::max(0.0, left_seconds)});
}

double TrainingStep::useful_flops() const {
  double flops_a_token = 0;
  for (const UnitCounts& chunk : chunks_) {
    flops_a_token += total_over(chunk, [&](Unit unit) {
      const TokenFlops forward = flops_of(job_.model, unit, job_.sequence_tokens);
      return 3 * (forward.products + forward.attention);
    });
  }
  return flops_a_token * static_cast<double>(job_.tokens_per_step);
}

// Outside its passes, it is the first stage's traffic that the step waits for.
Effort TrainingStep::weight_effort(int stage) const {
  Effort effort;
  if (layout_.sharding == Sharding::parameters) {
    for (int chunk = stage; chunk < std::ssize(chunks_); chunk += layout_.pp) {
      for (const bool is_backward : {false, true})
        effort.add(traffic_of_pass(chunk, is_backward), micro_batches());
    }
  } else {
    if (layout_.sharding == Sharding::optimizer) effort.add(traffic_of_stage(0, false), 1);
    effort.add(traffic_of_stage(0, true), 1);
  }
  effort.compute_seconds = 0;
  return effort;
}

Timeline TrainingStep::timeline() const {
  constexpr int kMostRows = 16;
  const Pipeline shown{layout_.pp, layout_.interleave,
                       std::min(micro_batches(), layout_.pp * std::max(2, 8 / layout_.pp))};
  Timeline timeline;
  if (shown.micro_batches < micro_batches()) {
    timeline.note = fmt::format(
        "This is a step of {} micro-batches. The real one has {}, and repeats the middle.",
        shown.micro_batches, micro_batches());
  }
  std::vector<std::vector<TraceEvent>> work(layout_.pp);
  for (TraceEvent& event : estimate_pipeline(shown.micro_batches, true).trace) {
    if (event.stream == 0) work[event.rank].push_back(std::move(event));
  }
  const int rows = std::min(layout_.pp, kMostRows);
  for (int row = 0; row < rows; ++row) {
    const int stage = rows == 1 ? 0 : row * (layout_.pp - 1) / (rows - 1);
    timeline.rows.push_back(fmt::format("stage {}", stage));
    const auto add = [&](const TraceEvent& event, const char* activity) {
      timeline.spans.push_back(
          {timeline.rows.size() - 1, activity, in_seconds(event.start), in_seconds(event.end)});
    };
    auto event = work[stage].begin();
    add(*event++, "data parallelism");
    for (const Pass& pass : shown.passes_of(stage))
      add(*event++, pass.is_backward ? "backward" : "forward");
    add(*event, "data parallelism");
    add(work[stage].back(), "optimizer");
  }
  return timeline;
}

}  // namespace twinrank::simulate
