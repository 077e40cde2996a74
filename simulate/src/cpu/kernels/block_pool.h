#pragma once

#include <cstdint>
#include <memory>

#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {

/// A caching allocator for one run's tensors. It reuses large blocks because the operating system
/// zeroes every fresh page, which takes a third as long as a memory-bound kernel on that page.
/// The pool is thread-safe, and blocks may outlive the pool.
class BlockPool {
 public:
  BlockPool();

  internal::Storage allocate(std::int64_t size_bytes) const;

 private:
  class FreeList;

  std::shared_ptr<FreeList> free_list_;
};

}  // namespace twinrank::simulate
