#pragma once

#include <cstdint>
#include <memory>

#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {

/// One run's memory for tensors. It reuses large blocks, since the system clears each fresh page,
/// which takes a third as long as an operation that streams through it. Any thread may use it, and
/// blocks may outlive it.
class BlockPool {
 public:
  BlockPool();

  internal::Storage allocate(std::int64_t size_bytes) const;

 private:
  class Shelf;

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace twinrank::simulate
