#pragma once

// Cuts a model's layers into the chunks of a pipeline. The first chunk also has the embedding. The
// last has multi-token prediction and the head. Either may have no layer.

#include <cstdint>
#include <vector>

#include "planning/schedules/schedule_table.h"

namespace twinrank::simulate {

/// The number of layers in each chunk, as near equal as can be. If the layers do not divide evenly,
/// the last chunk gets up to `head_layers` fewer, which is what its head costs. Then the earliest
/// chunks get one fewer, as their stages hold the most activations. `chunks` must not exceed
/// `layers` + 2.
std::vector<std::int64_t> balanced_layers(std::int64_t layers, int chunks,
                                          std::int64_t head_layers);

/// Starts from `counts`, and moves layers out of the last chunk if that shortens the busiest stage
/// by enough to be worth uneven chunks.
std::vector<std::int64_t> with_room_for_head(std::vector<std::int64_t> counts,
                                             const PipelineShape& shape, double head_layers);

}  // namespace twinrank::simulate
