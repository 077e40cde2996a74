#pragma once

// Cuts a model's layers into the chunks of a pipeline. The first chunk also has the embedding. The
// last has multi-token prediction and the head. Either may have no layer.

#include <cstdint>
#include <vector>

namespace twinrank::simulate {

/// The number of layers in each chunk, as near equal as can be. If the layers do not divide evenly,
/// the last chunk gets up to `head_layers` fewer, which is what its head costs. Then the earliest
/// chunks get one fewer, as their stages hold the most activations. `chunks` must not exceed
/// `layers` + 2.
std::vector<std::int64_t> balanced_layers(std::int64_t layers, int chunks,
                                          std::int64_t head_layers);

}  // namespace twinrank::simulate
