#pragma once

// The message sizes that estimates.cpp gives to twinrank and smpi_peer.cpp gives to SimGrid's SMPI.

#include <cstdint>

namespace twinrank::benchmarks {

constexpr std::int64_t kRingBytes = 1 << 20;

/// The size of one message of the uneven all-to-all: 1 to 127 KiB, from a hash of the two ranks, so
/// that sender and receiver agree without communicating.
constexpr std::int64_t uneven_bytes(int from, int to) {
  // The multipliers are those of SplitMix64.
  std::uint64_t bits = ((static_cast<std::uint64_t>(from) << 32) + to + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 31)) * 0xbf58476d1ce4e5b9;
  return from == to ? 0 : static_cast<std::int64_t>(1 + ((bits >> 32) % 127)) << 10;
}

}  // namespace twinrank::benchmarks
