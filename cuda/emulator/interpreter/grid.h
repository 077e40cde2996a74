#pragma once

// The PTX interpreter's entry point, which runs one kernel launch to its end.

#include "interpreter/program.h"

namespace twinrank::emulator {

/// x, y and z, as in CUDA's dim3.
using Dimensions = std::array<std::uint32_t, 3>;

inline std::uint64_t volume(const Dimensions& sizes) {
  return std::uint64_t{sizes[0]} * sizes[1] * sizes[2];
}

/// One kernel launch. `parameters` holds the arguments, laid out as the PTX declares them.
struct Launch {
  const Program* program = nullptr;
  Dimensions grid{};
  Dimensions block{};
  std::size_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
};

/// Runs the blocks one at a time in ascending order, because CUB's scans spin on the results of
/// earlier blocks. A Violation names the thread and the instruction at fault. Returns the number
/// of instructions that the warps ran.
std::uint64_t run_grid(Launch& launch, GlobalMemory& memory, const StreamOp& stream_op);

}  // namespace twinrank::emulator
