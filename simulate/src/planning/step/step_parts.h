#pragma once

// One layout's units on its stages, which both the step's time and its memory walk through.

#include <algorithm>

#include "planning/step/priced_model.h"

namespace twinrank::simulate {

/// How often data parallelism gathers weights, or reduces gradients.
enum class Frequency : std::uint8_t { never, every_step, every_micro_batch };

struct StepParts {
  StepParts(PricedModel& priced, const ModelCosts& model_costs, const Layout& step_layout)
      : model(priced),
        costs(model_costs),
        pipeline(priced.pipelines.pipeline_of(step_layout)),
        layout(step_layout),
        shape(shape_of(step_layout, priced.work.micro_batches(step_layout))) {}

  const TrainingSettings& settings() const { return model.work.settings; }
  const Framework& framework() const { return settings().framework; }

  /// The modules that are recomputed in a layer that the layout checkpoints.
  Modules recomputed() const;
  /// Calls `visit(unit, count, recomputed modules)` for each run of the chunk's units, in order.
  void for_each_run(int chunk, const auto& visit) const {
    const Modules modules = recomputed();
    int left = layout.recompute == Recompute::layers ? layout.recompute_layers : kMostLayers;
    for (const auto& [unit, count] : pipeline.chunks[chunk]) {
      const int covered = model.work.units.distinct[unit].is_layer() ? std::min(count, left) : 0;
      left -= covered;
      if (covered > 0) visit(unit, covered, modules);
      if (covered < count) visit(unit, count - covered, Modules{0});
    }
  }
  /// The same for all chunks of a stage.
  void for_each_run_of_stage(int stage, const auto& visit) const {
    for (int nth = 0; nth < layout.interleave; ++nth)
      for_each_run(shape.chunk_of(stage, nth), visit);
  }

  /// The groups that shard the dense weights' state, and the experts'.
  GroupShape dense_shards() const { return shards_of(layout.dense_replicas(), layout.tp); }
  GroupShape expert_shards() const {
    return shards_of(layout.expert_replicas(), layout.ep * layout.etp);
  }
  /// PyTorch's pipelines keep FSDP's gathered weights and unreduced gradients for the whole step.
  bool keeps_gathered_weights() const {
    return layout.uses_fsdp() && layout.pp > 1 && framework().pipeline_keeps_weights;
  }
  /// The schedule with only as many micro-batches as it needs to begin repeating.
  const ScheduleTable& short_table() const;
  Frequency weight_gathers() const;
  Frequency gradient_reductions() const;

  PricedModel& model;
  const ModelCosts& costs;
  const Pipeline& pipeline;
  Layout layout;
  PipelineShape shape;

 private:
  static constexpr int kMostLayers = 1 << 30;

  GroupShape shards_of(int replicas, int stride) const;
};

}  // namespace twinrank::simulate
