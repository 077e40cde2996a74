#pragma once

// Helpers against TLB and cache misses, which dominate the replay of many unsynchronised ranks.

#include <sys/mman.h>

#include <new>
#include <vector>

#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {

/// Asks for transparent huge pages for any block of at least one huge page. Events access ranks and
/// flows in random order, and with 4 KiB pages nearly every access would also miss the TLB.
template <typename T>
struct HugePageAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): containers look for this name.

  HugePageAllocator() = default;
  template <typename Other>
  explicit HugePageAllocator(const HugePageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    void* block = ::operator new(count * sizeof(T), alignment_for(count));
    if (is_large(count)) madvise(block, count * sizeof(T), MADV_HUGEPAGE);
    return static_cast<T*>(block);
  }
  void deallocate(T* block, std::size_t count) { ::operator delete(block, alignment_for(count)); }
  bool operator==(const HugePageAllocator&) const = default;

 private:
  static bool is_large(std::size_t count) { return count * sizeof(T) >= internal::kHugePageBytes; }
  static std::align_val_t alignment_for(std::size_t count) {
    constexpr std::size_t kCacheLineBytes = 64;
    return std::align_val_t{is_large(count) ? std::size_t{internal::kHugePageBytes}
                                            : kCacheLineBytes};
  }
};

template <typename T>
using LargeVector = std::vector<T, HugePageAllocator<T>>;

/// Prefetches an object that spans at most two cache lines.
template <typename T>
void prefetch(const T& item) {
  const auto* bytes = reinterpret_cast<const char*>(&item);
  __builtin_prefetch(bytes);
  __builtin_prefetch(bytes + sizeof item - 1);
  // Without this, GCC sees a function with no side effects and removes its calls.
  asm volatile("");
}

}  // namespace twinrank::simulate
