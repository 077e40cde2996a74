#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

bool is_zigzag(const Parameters& parameters);

/// The attention entries' `Algorithm::sizes`.
std::vector<Option> attention_sizes(bool with_backward);

// The attention entries' `Algorithm::size`.

void size_ring_forward(const Parameters& settings, Workload& workload);
void size_ring_backward(const Parameters& settings, Workload& workload);
void size_ulysses(const Parameters& settings, Workload& workload);

}  // namespace twinrank::entries
