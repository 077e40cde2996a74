#pragma once

// A pipeline schedule as a table: the stage of each chunk, and the actions of each stage in order.
// A step's time and its activation memory both follow from the table alone.

#include <compare>
#include <cstdint>
#include <vector>

#include "planning/layout.h"

namespace twinrank::simulate {

/// One micro-batch's pass through one chunk.
struct Action {
  /// `backward` is both gradients at once.
  enum class Kind : std::uint8_t { forward, backward, input_gradient, weight_gradient };

  bool frees_activations() const { return kind == Kind::backward || kind == Kind::weight_gradient; }

  Kind kind = Kind::forward;
  int chunk = 0;
  int micro_batch = 0;
  /// Whether forward and backward passes alternate here, so that one's communication can overlap
  /// the other's compute.
  bool is_in_steady_state = false;
};

struct PipelineShape {
  auto operator<=>(const PipelineShape&) const = default;

  int chunks() const { return stages * interleave; }
  /// Chunks go round the stages. Under DualPipeV they go down the stages and back up, in a V.
  int stage_of(int chunk) const;
  /// A stage's chunks, in the model's order, are its `nth` from 0 to `interleave` - 1.
  int chunk_of(int stage, int nth) const;

  Schedule schedule = Schedule::one_f_one_b;
  int stages = 1;
  /// DualPipeV needs an interleave of 2, and 2 x `stages` micro-batches or more.
  int interleave = 1;
  int micro_batches = 1;
};

struct ScheduleTable {
  ScheduleTable() = default;
  explicit ScheduleTable(const PipelineShape& pipeline);

  PipelineShape shape;
  std::vector<std::vector<Action>> by_stage;
};

}  // namespace twinrank::simulate
