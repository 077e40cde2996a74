// Allocates host memory for tensors: small blocks from the heap, and large ones on huge pages.

#include "twinrank/core/internal/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"

namespace twinrank::internal {
namespace {

constexpr std::int64_t kCacheLineBytes = 64;

/// The reference count and the bytes share one allocation, which matters when tensors are tiny.
Storage allocate_small(std::int64_t size_bytes) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the array form is how the size is given.
  auto block = std::make_shared_for_overwrite<std::byte[]>(size_bytes + kCacheLineBytes - 1);
  void* first = block.get();
  auto room = static_cast<std::size_t>(size_bytes + kCacheLineBytes - 1);
  std::align(kCacheLineBytes, size_bytes, first, room);
  return {std::move(block), static_cast<std::byte*>(first)};
}

/// Returns null if the block does not fit in the memory that this process may use.
void* allocate_huge(std::int64_t size_bytes) {
  // Linux overcommits: the allocation would succeed, and the process be killed when it used the
  // pages.
  if (resident_memory_bytes() + size_bytes > usable_memory_bytes()) return nullptr;
  void* block = std::aligned_alloc(kHugePageBytes, round_up(size_bytes, kHugePageBytes));
  // This is only a hint. If the kernel refuses, the block works the same with small pages.
  if (block != nullptr) madvise(block, round_up(size_bytes, kHugePageBytes), MADV_HUGEPAGE);
  return block;
}

}  // namespace

Storage allocate_bytes(std::int64_t size_bytes) {
  if (size_bytes < kHugePageBytes) return allocate_small(size_bytes);
  void* block = allocate_huge(size_bytes);
  if (block == nullptr) {
    throw ResourceError(fmt::format(
        "cannot allocate {} beside the {} in use, as this process may use {}; use smaller sizes or "
        "groups",
        byte_size(static_cast<double>(size_bytes)),
        byte_size(static_cast<double>(resident_memory_bytes())),
        byte_size(static_cast<double>(usable_memory_bytes()))));
  }
  return {static_cast<std::byte*>(block), [](std::byte* bytes) { std::free(bytes); }};
}

Storage Arena::allocate(std::int64_t size_bytes) {
  constexpr std::int64_t kSlabBytes = 8 * kHugePageBytes;
  if (size_bytes < kLeastBytes || size_bytes >= kHugePageBytes) return allocate_bytes(size_bytes);
  if (!slab_ || used_bytes_ + size_bytes > kSlabBytes) {
    slab_ = allocate_bytes(kSlabBytes);
    used_bytes_ = 0;
  }
  std::byte* first = slab_.get() + used_bytes_;
  used_bytes_ += round_up(size_bytes, kCacheLineBytes);
  return {slab_, first};
}

}  // namespace twinrank::internal
