#include "planning/schedules/pipeline.h"

#include <cmath>

#include "planning/schedules/chunks.h"

namespace twinrank::simulate {
namespace {

ChunkUnits runs_of(std::span<const UnitId> units) {
  ChunkUnits chunk;
  for (const UnitId unit : units) {
    if (chunk.empty() || chunk.back().unit != unit) chunk.push_back({unit, 0});
    ++chunk.back().count;
  }
  return chunk;
}

}  // namespace

const Pipeline& Pipelines::pipeline_of(const Layout& layout) {
  return pipelines_.get(shape_of(layout), [&] { return build(shape_of(layout)); });
}

const ScheduleTable& Pipelines::table_of(const Layout& layout, int micro_batches) {
  const PipelineShape shape = shape_of(layout, micro_batches);
  return tables_.get(shape, [&] { return ScheduleTable(shape); });
}

Pipeline Pipelines::build(const PipelineShape& shape) const {
  Pipeline pipeline{split_.pinned_layers};
  if (std::vector<std::int64_t>& counts = pipeline.layers_of_chunks; counts.empty()) {
    counts = balanced_layers(units_.layers(), shape.chunks(), std::llround(split_.head_layers));
    if (!split_.stays_even) counts = with_room_for_head(counts, shape, split_.head_layers);
  }
  std::span<const UnitId> left = units_.order;
  for (int chunk = 0; chunk < shape.chunks(); ++chunk) {
    const std::size_t count = chunk + 1 == shape.chunks()
                                  ? left.size()
                                  : pipeline.layers_of_chunks[chunk] + (chunk == 0 ? 1 : 0);
    pipeline.chunks.push_back(runs_of(left.first(count)));
    left = left.subspan(count);
  }
  if (units_.embedding_copy && shape.stage_of(shape.chunks() - 1) != 0) {
    pipeline.chunks.back().push_back({*units_.embedding_copy});
    pipeline.copies_embedding = true;
  }
  for (int stage = 0; stage < shape.stages; ++stage) {
    bool is_alike = stage > 0;
    for (int nth = 0; is_alike && nth < shape.interleave; ++nth) {
      is_alike = pipeline.chunks[shape.chunk_of(stage, nth)] ==
                 pipeline.chunks[shape.chunk_of(stage - 1, nth)];
    }
    pipeline.is_like_previous.push_back(is_alike);
  }
  return pipeline;
}

}  // namespace twinrank::simulate
