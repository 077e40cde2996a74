#pragma once

// The run that `launch_arguments` describes, and each framework's way to say it.

#include <cstdint>
#include <optional>
#include <vector>

#include "planning/emit/command_line.h"
#include "planning/layout.h"
#include "planning/training_settings.h"
#include "twinrank/core/internal/architecture.h"

namespace twinrank::simulate::emit {

struct Launch {
  /// Of each pipeline, in one step.
  std::int64_t micro_batches() const { return sequences / layout.dp / layout.micro_batch; }
  bool has_experts() const { return internal::find_block<internal::Moe>(model.layers) != nullptr; }

  internal::Architecture model;
  Layout layout;
  TrainingSettings settings;
  /// The number of layers in each of the pipeline's chunks, in the model's order.
  std::vector<std::int64_t> chunk_layers;
  std::int64_t sequence_tokens = 0;
  /// The global batch.
  std::int64_t sequences = 0;
  /// Of the whole run, if its length is known.
  std::optional<std::int64_t> steps;
};

void write_megatron(const Launch& launch, CommandLine& line);
void write_torchtitan(const Launch& launch, CommandLine& line);

}  // namespace twinrank::simulate::emit
