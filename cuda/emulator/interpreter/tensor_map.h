#pragma once

#include <array>
#include <cstdint>

#include "interpreter/global_memory.h"

namespace twinrank::emulator {

/// What the emulated driver keeps in an opaque CUtensorMap: a matrix, and the box that one TMA copy
/// takes from it. Axis 0 is the contiguous one. Only the 128-byte swizzle is emulated.
struct TensorMap {
  static constexpr std::uint64_t kSignature = 0x70616d726f736e65;
  static constexpr unsigned kAlignment = 64;

  std::uint64_t signature = kSignature;
  Address base = 0;
  std::array<std::int64_t, 2> sizes{};
  std::uint64_t pitch_bytes = 0;
  std::array<std::uint32_t, 2> box{};
  std::uint32_t element_bytes = 0;
};

constexpr std::uint32_t kSwizzleBytes = 128;

/// The 128-byte swizzle XORs bits 4 to 6 of an address in shared memory with its bits 7 to 9.
constexpr std::uint32_t swizzled(std::uint32_t address) {
  return address ^ ((address >> 3) & 0x70);
}

}  // namespace twinrank::emulator
