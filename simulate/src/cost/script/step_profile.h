#pragma once

// A script's last training step, from the end of one optimizer step to the end of the next.

#include <optional>
#include <vector>

#include "cost/replay/clocks.h"

namespace twinrank::simulate {

struct StepProfile {
  /// The time that the GPU stood still for one line's calls on one group.
  struct Exposed {
    trace::Index group = 0;
    trace::Index call_site = 0;
    std::int64_t calls = 0;
    Picoseconds time{};
  };

  /// Counted from 1.
  int number = 0;
  Picoseconds time{};
  /// Of all ranks' GEMMs, attention and convolutions, without those that are recomputed.
  double model_flops = 0;

  /// The rest is about the rank that computes longest.
  int rank = 0;
  Picoseconds compute_time{};
  /// It includes waiting for peers, such as a pipeline's bubble.
  Picoseconds exposed_communication_time{};
  /// The GPU has nothing to do, since its host has not launched the next step.
  Picoseconds host_time{};
  /// Longest first.
  std::vector<Exposed> exposed;
};

/// Nullopt unless some rank took two optimizer steps.
std::optional<StepProfile> profile_step(const internal::TraceData& trace, const StepSpans& spans);

}  // namespace twinrank::simulate
