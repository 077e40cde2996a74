#include <algorithm>

#include "planning/training_step.h"

namespace twinrank::simulate {
namespace {

double all_of(ParameterCounts counts) { return static_cast<double>(counts.dense + counts.experts); }

}  // namespace

double TrainingStep::optimized_parameters(const UnitCounts& units) const {
  return total_over(units, [&](Unit unit) {
    const auto [dense, experts] = parameters_[unit];
    if (layout_.sharding == Sharding::none) return all_of(parameters_[unit]);
    return (static_cast<double>(dense) / layout_.dense_copies()) +
           (static_cast<double>(experts) / layout_.expert_copies());
  });
}

StepMemory TrainingStep::state_memory(const UnitCounts& units) const {
  const double optimized = optimized_parameters(units);
  if (layout_.sharding != Sharding::parameters) {
    const double held = total_over(units, [&](Unit unit) { return all_of(parameters_[unit]); });
    return {kWeightBytes * held, kGradientBytes * held, kOptimizerBytes * optimized};
  }
  double largest_unit = 0;
  for (const Unit unit : kUnits) {
    if (units[unit] > 0) largest_unit = std::max(largest_unit, all_of(parameters_[unit]));
  }
  // Whole, there are the weights of this unit and the next, and the gradients of this and the last.
  return {kWeightBytes * optimized, kGradientBytes * optimized, kOptimizerBytes * optimized, 0,
          2 * (kWeightBytes + kGradientBytes) * largest_unit};
}

double TrainingStep::most_kept_bytes(int stage) const {
  // By then the schedule has begun to repeat.
  const Pipeline pipeline{
      layout_.pp, layout_.interleave,
      std::min(micro_batches(), (layout_.interleave == 1 ? 1 : 3) * layout_.pp)};
  double held = 0;
  double most = 0;
  for (const Pass& pass : pipeline.passes_of(stage)) {
    const double kept =
        total_over(chunks_[pass.chunk], [&](Unit unit) { return costs_[unit].kept_bytes; });
    held += pass.is_backward ? -kept : kept;
    most = std::max(most, held);
  }
  return most;
}

StepMemory TrainingStep::memory() const {
  // The residual's gradient, and a message each way.
  const double stream_bytes =
      static_cast<double>(shape().input_of(Block::qkv).size_bytes()) * (layout_.pp > 1 ? 3 : 1);
  StepMemory worst;
  for (int stage = 0; stage < layout_.pp; ++stage) {
    // A stage like the one before it holds fewer micro-batches.
    bool is_like_last = stage > 0;
    for (std::size_t i = stage; is_like_last && i < chunks_.size(); i += layout_.pp)
      is_like_last = chunks_[i] == chunks_[i - 1];
    if (is_like_last) continue;
    const UnitCounts units = units_of(stage);
    StepMemory memory = state_memory(units);
    if (knowledge_ >= Knowledge::units) memory.activation_bytes = most_kept_bytes(stage);
    double passing_bytes = 0;
    for (const Unit unit : kUnits) {
      if (units[unit] > 0) passing_bytes = std::max(passing_bytes, costs_[unit].passing_bytes);
    }
    memory.buffer_bytes += passing_bytes + stream_bytes;
    if (memory.total_bytes() > worst.total_bytes()) worst = memory;
  }
  return worst;
}

}  // namespace twinrank::simulate
