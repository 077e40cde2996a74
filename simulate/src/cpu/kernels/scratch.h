#pragma once

#include <cstdint>
#include <span>

#include "cpu/simd/primitives.h"

namespace twinrank::simulate {

/// A bump allocator for one task's temporaries. The memory is a thread-local buffer, so it is
/// probably in cache, and it is not cleared between tasks. A task must not start parallel work
/// while it holds a Scratch: its thread could pick up another task, which would reset the buffer.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  /// A row that is padded to a multiple of kMaxLanes.
  std::span<float> row(std::int64_t length);
  /// A tile with padded rows, and a stride that avoids cache-set conflicts along a column.
  FloatTile tile(Extent extent);

 private:
  struct Buffer;

  Buffer* buffer_;
};

}  // namespace twinrank::simulate
