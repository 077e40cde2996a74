#include "kernels/block_pool.h"

#include <map>
#include <mutex>
#include <utility>

namespace twinrank::simulate {

using internal::Storage;

class BlockPool::Shelf {
 public:
  /// By capacity in bytes. A block travels with its node, so that putting it back cannot fail.
  using Blocks = std::multimap<std::int64_t, Storage>;

  /// A block that is large enough and not much larger. Where there is none, it frees as much as
  /// the caller will now allocate, so that idle blocks do not raise the run's peak.
  Blocks::node_type take(std::int64_t size_bytes) {
    const std::scoped_lock lock(mutex_);
    const auto fit = idle_.lower_bound(size_bytes);
    if (fit != idle_.end() && fit->first <= size_bytes + (size_bytes / 4))
      return idle_.extract(fit);
    for (std::int64_t freed = 0; freed < size_bytes && !idle_.empty(); idle_.erase(idle_.begin()))
      freed += idle_.begin()->first;
    return {};
  }

  void put(Blocks::node_type block) {
    const std::scoped_lock lock(mutex_);
    idle_.insert(std::move(block));
  }

 private:
  std::mutex mutex_;
  Blocks idle_;
};

BlockPool::BlockPool() : shelf_(std::make_shared<Shelf>()) {}

Storage BlockPool::allocate(std::int64_t size_bytes) const {
  if (size_bytes < internal::kHugePageBytes) return internal::allocate_bytes(size_bytes);
  const std::int64_t capacity_bytes = internal::round_up(size_bytes, internal::kHugePageBytes);
  Shelf::Blocks::node_type block = shelf_->take(capacity_bytes);
  if (!block)
    block = Shelf::Blocks{{capacity_bytes, internal::allocate_bytes(capacity_bytes)}}.extract(
        capacity_bytes);
  std::byte* bytes = block.mapped().get();
  return {bytes,
          [shelf = std::weak_ptr(shelf_), held = std::move(block)](std::byte* /*bytes*/) mutable {
            if (const std::shared_ptr<Shelf> open = shelf.lock()) open->put(std::move(held));
          }};
}

}  // namespace twinrank::simulate
