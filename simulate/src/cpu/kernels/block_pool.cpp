// The pool keeps freed blocks in a list by capacity, and hands them out again for similar sizes.

#include "cpu/kernels/block_pool.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

namespace twinrank::simulate {

using internal::kHugePageBytes;
using internal::Storage;

class BlockPool::FreeList {
 public:
  /// Blocks by capacity in bytes. A block in use keeps its map node, so that returning the block
  /// from a deleter allocates nothing and cannot throw.
  using Blocks = std::multimap<std::int64_t, Storage>;

  /// Returns an idle block that fits and wastes at most a quarter, or else a new block.
  Blocks::node_type take(std::int64_t size_bytes) {
    const std::scoped_lock lock(mutex_);
    const auto fit = idle_.lower_bound(size_bytes);
    if (fit != idle_.end() && fit->first <= size_bytes + (size_bytes / 4)) {
      return idle_.extract(fit);
    }
    if (size_bytes >= kHugePageBytes) release_huge_blocks(size_bytes);
    // Capacities are rounded up by at most an eighth, so that similar sizes can reuse a block.
    const std::int64_t step_bytes =
        std::min<std::int64_t>(std::bit_floor<std::uint64_t>(size_bytes) / 8, kHugePageBytes);
    const std::int64_t capacity_bytes = internal::round_up(size_bytes, step_bytes);
    return Blocks{{capacity_bytes, arena_.allocate(capacity_bytes)}}.extract(capacity_bytes);
  }

  void put(Blocks::node_type block) {
    const std::scoped_lock lock(mutex_);
    idle_.insert(std::move(block));
  }

 private:
  /// Frees idle huge blocks totalling `size_bytes`, the size about to be allocated, so that idle
  /// blocks do not raise the run's peak memory. Smaller blocks share an Arena's slab, so freeing
  /// them would return nothing to the system.
  void release_huge_blocks(std::int64_t size_bytes) {
    for (auto block = idle_.lower_bound(kHugePageBytes); size_bytes > 0 && block != idle_.end();
         block = idle_.erase(block)) {
      size_bytes -= block->first;
    }
  }

  std::mutex mutex_;
  Blocks idle_;
  internal::Arena arena_;
};

BlockPool::BlockPool() : free_list_(std::make_shared<FreeList>()) {}

Storage BlockPool::allocate(std::int64_t size_bytes) const {
  if (size_bytes < internal::Arena::kLeastBytes) return internal::allocate_bytes(size_bytes);
  FreeList::Blocks::node_type block = free_list_->take(size_bytes);
  std::byte* bytes = block.mapped().get();
  // The deleter returns the block to the pool, or frees the block if the pool is already gone.
  return {bytes, [weak_list = std::weak_ptr(free_list_),
                  held = std::move(block)](std::byte* /*bytes*/) mutable {
            if (const std::shared_ptr<FreeList> list = weak_list.lock()) list->put(std::move(held));
          }};
}

}  // namespace twinrank::simulate
