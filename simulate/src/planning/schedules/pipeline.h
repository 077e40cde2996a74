#pragma once

// A model's units, cut into chunks and placed on the stages of a pipeline.

#include <span>
#include <tuple>
#include <vector>

#include "planning/layers/units.h"
#include "planning/memo.h"
#include "planning/schedules/schedule_table.h"

namespace twinrank::simulate {

/// Consecutive units that are alike.
struct UnitRun {
  bool operator==(const UnitRun&) const = default;

  UnitId unit = 0;
  int count = 1;
};

using ChunkUnits = std::vector<UnitRun>;

struct Pipeline {
  std::vector<std::int64_t> layers_of_chunks;
  std::vector<ChunkUnits> chunks;
  /// For each stage, whether it has the same units as the stage before it. It then has the same
  /// weights, and holds no more activations.
  std::vector<bool> is_like_previous;
  /// Whether the last stage has a copy of the embedding's table.
  bool copies_embedding = false;
};

/// Builds each pipeline and each schedule once. Any thread may ask.
class Pipelines {
 public:
  /// `pinned_layers` has the layers of each chunk, or is empty. The head and multi-token prediction
  /// take as long as `head_layers` layers.
  Pipelines(const ModelUnits& units, std::vector<std::int64_t> pinned_layers,
            std::int64_t head_layers)
      : units_(units), pinned_layers_(std::move(pinned_layers)), head_layers_(head_layers) {}

  const Pipeline& pipeline_of(const Layout& layout);
  const ScheduleTable& table_of(const Layout& layout, int micro_batches);

 private:
  Pipeline build(const PipelineShape& shape) const;

  const ModelUnits& units_;
  std::vector<std::int64_t> pinned_layers_;
  std::int64_t head_layers_;
  Memo<PipelineShape, Pipeline> pipelines_;
  Memo<PipelineShape, ScheduleTable> tables_;
};

inline PipelineShape shape_of(const Layout& layout, int micro_batches = 1) {
  return {layout.schedule, layout.pp, layout.interleave, micro_batches};
}

}  // namespace twinrank::simulate
