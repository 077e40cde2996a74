#pragma once

#include <cstdint>
#include <span>

#include "cpu/simd/primitives.h"

namespace twinrank::simulate {

/// Working memory for one task, cut from a buffer that its thread keeps, and so likely in cache.
/// It holds old values. A task that has one must not start parallel work, since its thread may
/// then take up another task.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  /// Padded, like a row of a tile.
  std::span<float> row(std::int64_t length);
  /// Its stride spreads a column over the cache's sets.
  Floats tile(Extent extent);

 private:
  struct Buffer;

  Buffer* buffer_;
};

}  // namespace twinrank::simulate
