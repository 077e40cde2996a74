#include "planning/step/step_memory.h"

#include "planning/layers/gemms.h"

namespace twinrank::simulate {
namespace {

// GEMMs read a low-precision weight both as it is and transposed. In FP8, those two copies can be
// the only ones besides the optimizer's. FSDP keeps no copies, since it gathers its weights anew.
double extra_bytes_per_quantized_weight(const StepParts& step) {
  const QuantizedWeights kind = step.framework().quantized_weights;
  const Recipe precision = step.settings().precision;
  if (step.layout.uses_fsdp() || kind == QuantizedWeights::recast) return 0;
  const bool replaces_weight = kind == QuantizedWeights::primary && precision != Recipe::nvfp4;
  return (2 * operand_bytes(precision)) - (replaces_weight ? kBf16Bytes : 0);
}

void add_state(const StepParts& step, const Weights& weights, int shards, StepMemory& memory) {
  const Framework& framework = step.framework();
  const auto all = static_cast<double>(weights.all);
  const auto trained = static_cast<double>(weights.trained);
  const bool shards_gradients =
      step.layout.uses_fsdp() || step.layout.sharding == Sharding::gradients;
  memory.weight_bytes +=
      ((trained * framework.weight_bytes) + ((all - trained) * kBf16Bytes) +
       (static_cast<double>(weights.quantized) * extra_bytes_per_quantized_weight(step))) /
      (step.layout.uses_fsdp() ? shards : 1);
  memory.gradient_bytes += trained * framework.gradient_bytes / (shards_gradients ? shards : 1);
  memory.optimizer_bytes +=
      trained * (framework.master_weight_bytes + moment_bytes(step.settings().optimizer_state)) /
      shards;
  if (step.keeps_gathered_weights()) {
    memory.buffer_bytes +=
        (all * kBf16Bytes) + (shards > 1 ? trained * framework.reduced_gradient_bytes : 0);
  }
}

StepMemory state_memory(const StepParts& step, const Weights& dense, const Weights& experts) {
  StepMemory memory;
  add_state(step, dense, step.dense_shards().size, memory);
  add_state(step, experts, step.expert_shards().size, memory);
  return memory;
}

// Autograd gives each weight of a unit a 16-bit gradient before it is added up. With sharded
// gradients there is also the previous unit's, which is being reduced. FSDP also holds this unit's
// gathered weights, and the prefetched ones of the next.
double weight_buffer_bytes(const StepParts& step, const Recording& unit) {
  const Framework& framework = step.framework();
  const bool reduces_often = step.gradient_reductions() == Frequency::every_micro_batch;
  const bool gathers_often = step.weight_gathers() == Frequency::every_micro_batch;
  const auto bytes_of = [&](const Weights& weights, bool has_own_gradient, int shards) {
    return (static_cast<double>(weights.trained) *
            ((has_own_gradient ? kBf16Bytes : 0) +
             (reduces_often && shards > 1 ? framework.reduced_gradient_bytes : 0))) +
           (gathers_often ? 2 * kBf16Bytes * static_cast<double>(weights.all) : 0);
  };
  return bytes_of(unit.dense, true, step.dense_shards().size) +
         bytes_of(unit.experts, !framework.fuses_gradient_accumulation, step.expert_shards().size);
}

// A weight gradient that runs late needs the GEMMs' inputs, so what was recomputed for the input's
// gradient is held until then.
double most_saved_bytes(const StepParts& step, int stage) {
  std::vector<double> saved_bytes(step.layout.interleave);
  std::vector<double> recomputed_bytes(step.layout.interleave);
  for (int nth = 0; nth < step.layout.interleave; ++nth) {
    step.for_each_run(step.shape.chunk_of(stage, nth), [&](UnitId id, int count, Modules again) {
      const UnitCost& unit = step.costs.units[id];
      saved_bytes[nth] += count * unit.saved_bytes(again);
      recomputed_bytes[nth] += count * (unit.transient_bytes(again) - unit.transient_bytes(0));
    });
  }
  double held = 0;
  double most = 0;
  for (const Action& action : step.short_table().by_stage[stage]) {
    const int nth = action.chunk / step.layout.pp;
    if (action.kind == Action::Kind::forward) held += saved_bytes[nth];
    if (action.kind == Action::Kind::input_gradient) held += recomputed_bytes[nth];
    if (action.kind == Action::Kind::weight_gradient) held -= recomputed_bytes[nth];
    if (action.frees_activations()) held -= saved_bytes[nth];
    most = std::max(most, held);
  }
  return most;
}

StepMemory stage_memory(const StepParts& step, int stage) {
  Weights dense;
  Weights experts;
  double transient_bytes = 0;
  // The buffers for layers are cached, so they are still there when the embedding or the head runs.
  std::array<double, 2> weight_buffers{};
  step.for_each_run_of_stage(stage, [&](UnitId id, int count, Modules recomputed) {
    const UnitCost& unit = step.costs.units[id];
    dense.add(unit.sizes.dense, count);
    experts.add(unit.sizes.experts, count);
    transient_bytes = std::max(transient_bytes, unit.transient_bytes(recomputed));
    double& buffer = weight_buffers[step.model.work.units.distinct[id].is_layer() ? 0 : 1];
    buffer = std::max(buffer, weight_buffer_bytes(step, unit.sizes));
  });
  StepMemory memory = state_memory(step, dense, experts);
  memory.activation_bytes = most_saved_bytes(step, stage);
  // The residual's gradient, and a message in each direction.
  const StepShape shape = step.model.work.shape_of(step.layout);
  const double stream_bytes =
      activation_bytes(shape.own_tokens(), shape.model.hidden) * (step.layout.pp > 1 ? 3 : 1);
  memory.buffer_bytes += transient_bytes + stream_bytes +
                         (step.layout.uses_fsdp() ? std::max(weight_buffers[0], weight_buffers[1])
                                                  : weight_buffers[0] + weight_buffers[1]);
  return memory;
}

}  // namespace

StepMemory peak_memory(const StepParts& step) {
  StepMemory peak;
  for (int stage = 0; stage < step.layout.pp; ++stage) {
    // Among stages with the same units, the first holds the most under 1F1B. Under the other
    // schedules, it may be the last.
    const std::vector<bool>& is_alike = step.pipeline.is_like_previous;
    const bool is_last_alike = stage + 1 == step.layout.pp || !is_alike[stage + 1];
    if (is_alike[stage] && (step.layout.schedule == Schedule::one_f_one_b || !is_last_alike))
      continue;
    const StepMemory memory = stage_memory(step, stage);
    if (memory.total_bytes() > peak.total_bytes()) peak = memory;
  }
  return peak;
}

double least_state_bytes(const StepParts& step) {
  return state_memory(step, step.costs.dense, step.costs.experts).total_bytes() / step.layout.pp;
}

// No layout needs less than the mean stage's share of a 16-bit weight, a gradient and the moments,
// or than its largest unit holds while it runs.
double least_memory_bytes(const TrainingSettings& settings, const ModelCosts& costs,
                          const Layout& layout) {
  const auto state_bytes = [&](const Weights& weights, int replicas) {
    const double trained_bytes =
        settings.framework.gradient_bytes + moment_bytes(settings.optimizer_state);
    return ((std::min(kBf16Bytes, settings.framework.weight_bytes) *
             static_cast<double>(weights.all)) +
            (trained_bytes * static_cast<double>(weights.trained))) /
           replicas / layout.pp;
  };
  double unit_bytes = 0;
  for (const UnitCost& unit : costs.units)
    unit_bytes = std::max(unit_bytes, unit.saved_bytes(0) + unit.transient_bytes(0));
  return std::max(unit_bytes, state_bytes(costs.dense, layout.dense_replicas()) +
                                  state_bytes(costs.experts, layout.expert_replicas()));
}

double moment_bytes(OptimizerState state) {
  constexpr std::array kBytes = {4, 2, 1};
  return 2 * kBytes.at(static_cast<std::size_t>(state));
}

}  // namespace twinrank::simulate
