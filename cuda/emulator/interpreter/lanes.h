#pragma once

#include <bit>
#include <cstdint>

namespace twinrank::emulator {

constexpr int kWarpLanes = 32;
constexpr int kMaxBlockThreads = 1024;

/// A set of lanes, with one bit for each lane.
using Mask = std::uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

/// Calls `body(lane)` for each lane in the mask, in ascending order.
template <typename Body>
void for_each_lane(Mask lanes, const Body& body) {
  for (; lanes != 0; lanes &= lanes - 1) body(std::countr_zero(lanes));
}

}  // namespace twinrank::emulator
