#pragma once

// The description of a pass through some units, beside the traffic among the copies of their
// weights.

#include <span>

#include "planning/step/units.h"
#include "twinrank/core/rank.h"

namespace twinrank::simulate {

/// A unit whose own time is known.
struct TimedUnit {
  auto operator<=>(const TimedUnit&) const = default;

  double seconds = 0;
  ParameterCounts parameters;
};

enum class GradientSum : std::uint8_t { none, scattered, everywhere };

struct WeightTraffic {
  auto operator<=>(const WeightTraffic&) const = default;

  bool gathers_weights = false;
  GradientSum gradients = GradientSum::none;
};

struct CopyGroups {
  Group dense, experts;
};

/// A unit's weights are gathered while the one before it computes, and its gradients are summed, in
/// float32, while those after it do.
void pass_with_weight_traffic(const Rank& rank, const CopyGroups& groups,
                              std::span<const TimedUnit> units, WeightTraffic traffic);

}  // namespace twinrank::simulate
