#include "cpu/kernels/block_pool.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

namespace twinrank::simulate {

using internal::kHugePageBytes;
using internal::Storage;

class BlockPool::Shelf {
 public:
  /// By capacity in bytes. A block travels with its node, so that putting it back cannot fail.
  using Blocks = std::multimap<std::int64_t, Storage>;

  /// An idle block that is large enough and not much larger, or else a new one.
  Blocks::node_type take(std::int64_t size_bytes) {
    const std::scoped_lock lock(mutex_);
    const auto fit = idle_.lower_bound(size_bytes);
    if (fit != idle_.end() && fit->first <= size_bytes + (size_bytes / 4)) {
      return idle_.extract(fit);
    }
    if (size_bytes >= kHugePageBytes) release_huge_blocks(size_bytes);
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
  /// As much as is about to be allocated, so that idle blocks do not raise the run's peak. Smaller
  /// ones share their pages with others, so releasing them would gain nothing.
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

BlockPool::BlockPool() : shelf_(std::make_shared<Shelf>()) {}

Storage BlockPool::allocate(std::int64_t size_bytes) const {
  if (size_bytes < internal::Arena::kLeastBytes) return internal::allocate_bytes(size_bytes);
  Shelf::Blocks::node_type block = shelf_->take(size_bytes);
  std::byte* bytes = block.mapped().get();
  return {bytes,
          [shelf = std::weak_ptr(shelf_), held = std::move(block)](std::byte* /*bytes*/) mutable {
            if (const std::shared_ptr<Shelf> open = shelf.lock()) open->put(std::move(held));
          }};
}

}  // namespace twinrank::simulate
