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
  /// For each stage, whether it has the same units as the stage before it.
  std::vector<bool> is_like_previous;
  /// Whether the last stage has a copy of the embedding's table.
  bool copies_embedding = false;
};

/// How layers are divided among chunks.
struct LayerSplit {
  /// The head and multi-token prediction take as long as this many layers.
  double head_layers = 0;
  /// Whether chunks stay near equal, as frameworks cut them by default, even if the head is long.
  bool stays_even = true;
  /// The layers of each chunk, if the user gave them.
  std::vector<std::int64_t> pinned_layers;
};

/// Builds each pipeline and each schedule once. Any thread may ask.
class Pipelines {
 public:
  Pipelines(const ModelUnits& units, LayerSplit split) : units_(units), split_(std::move(split)) {}

  const Pipeline& pipeline_of(const Layout& layout);
  const ScheduleTable& table_of(const Layout& layout, int micro_batches);

 private:
  Pipeline build(const PipelineShape& shape) const;

  const ModelUnits& units_;
  LayerSplit split_;
  Memo<PipelineShape, Pipeline> pipelines_;
  Memo<PipelineShape, ScheduleTable> tables_;
};

inline PipelineShape shape_of(const Layout& layout, int micro_batches = 1) {
  return {layout.schedule, layout.pp, layout.interleave, micro_batches};
}

}  // namespace twinrank::simulate
