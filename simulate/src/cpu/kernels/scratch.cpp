// Each thread has one scratch buffer, which grows by adding larger blocks. When a task ends, only
// the last and largest block is kept.

#include "cpu/kernels/scratch.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {

using internal::round_up;

struct Scratch::Buffer {
  /// New rows come from the last block. Earlier blocks stay alive until the task ends.
  std::vector<internal::Storage> blocks;
  std::int64_t capacity_floats = 0;
  std::int64_t used_floats = 0;
};

Scratch::Scratch() {
  static thread_local Buffer buffer;
  buffer_ = &buffer;
}

Scratch::~Scratch() {
  std::vector<internal::Storage>& blocks = buffer_->blocks;
  if (blocks.size() > 1) blocks.erase(blocks.begin(), blocks.end() - 1);
  buffer_->used_floats = 0;
}

std::span<float> Scratch::row(std::int64_t length) {
  constexpr std::int64_t kFirstBlockFloats = 16384;
  const std::int64_t padded = round_up(length, kMaxLanes);
  if (buffer_->blocks.empty() || buffer_->used_floats + padded > buffer_->capacity_floats) {
    const std::int64_t floats = std::max(kFirstBlockFloats, 2 * (buffer_->used_floats + padded));
    const std::int64_t size_bytes = floats * std::int64_t{sizeof(float)};
    buffer_->blocks.push_back(internal::allocate_bytes(size_bytes));
    buffer_->capacity_floats = floats;
    // Primitives compute on the padding too, where uninitialised subnormals would slow them down.
    std::memset(buffer_->blocks.back().get(), 0, size_bytes);
  }
  float* first = reinterpret_cast<float*>(buffer_->blocks.back().get()) + buffer_->used_floats;
  buffer_->used_floats += padded;
  return {first, static_cast<std::size_t>(length)};
}

FloatTile Scratch::tile(Extent extent) {
  std::int64_t stride = round_up(extent.columns, kMaxLanes);
  // With a stride that is a multiple of 512 bytes, a column would map to only a few cache sets.
  if (stride % (8 * kMaxLanes) == 0) stride += kMaxLanes;
  return {row(extent.rows * stride).data(), stride};
}

}  // namespace twinrank::simulate
