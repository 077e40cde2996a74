#pragma once

// Host memory for tensors' values.

#include <cstddef>
#include <cstdint>
#include <memory>

namespace twinrank::internal {

using Storage = std::shared_ptr<std::byte>;

constexpr std::int64_t kHugePageBytes = std::int64_t{2} << 20;

/// Allocates uninitialised host memory, aligned to a cache line. Large blocks request huge pages,
/// because the page faults of small pages cost more than filling the block. Throws ResourceError.
Storage allocate_bytes(std::int64_t size_bytes);

/// Gives medium-sized blocks the benefit of huge pages, by carving them out of large slabs. A slab
/// is freed only with its last block, so use an Arena for blocks with similar lifetimes.
class Arena {
 public:
  /// Blocks below this size, or of a huge page and more, come straight from `allocate_bytes`.
  static constexpr std::int64_t kLeastBytes = std::int64_t{64} << 10;

  Storage allocate(std::int64_t size_bytes);

 private:
  Storage slab_;
  std::int64_t used_bytes_ = 0;
};

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step;
}

constexpr std::int64_t round_up(std::int64_t count, std::int64_t step) {
  return divide_up(count, step) * step;
}

}  // namespace twinrank::internal
