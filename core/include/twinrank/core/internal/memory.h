#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace twinrank::internal {

using Storage = std::shared_ptr<std::byte>;

constexpr std::int64_t kHugePageBytes = std::int64_t{2} << 20;

/// Uninitialised host memory. Large blocks ask for huge pages, since faulting small ones in costs
/// more than filling them. Throws ResourceError.
Storage allocate_bytes(std::int64_t size_bytes);

/// Cuts blocks that are too small for huge pages of their own out of shared ones. A slab is freed
/// with the last of its blocks, so this suits blocks that live about equally long.
class Arena {
 public:
  /// Smaller blocks gain nothing, and come from `allocate_bytes`, as huge ones do.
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
