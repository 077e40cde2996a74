#pragma once

#include "interpreter/program.h"

namespace twinrank::emulator {

using Dimensions = std::array<std::uint32_t, 3>;

inline std::uint64_t volume(const Dimensions& sizes) {
  return std::uint64_t{sizes[0]} * sizes[1] * sizes[2];
}

struct Launch {
  const Program* program = nullptr;
  Dimensions grid{};
  Dimensions block{};
  std::size_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
};

/// Runs the blocks one after another, in order, since CUB's scans wait for earlier blocks.
/// Throws Violation, with the thread and the instruction.
void run_grid(Launch& launch, GlobalMemory& memory, const Actor& actor);

}  // namespace twinrank::emulator
