#include "twinrank/core/internal/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::internal {
namespace {

constexpr std::int64_t kCacheLineBytes = 64;

/// One allocation holds the reference count too, which matters when tensors are tiny.
Storage allocate_small(std::int64_t size_bytes) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the array form is how the size is given.
  auto block = std::make_shared_for_overwrite<std::byte[]>(size_bytes + kCacheLineBytes - 1);
  void* first = block.get();
  auto room = static_cast<std::size_t>(size_bytes + kCacheLineBytes - 1);
  std::align(kCacheLineBytes, size_bytes, first, room);
  return {std::move(block), static_cast<std::byte*>(first)};
}

void* allocate_huge(std::int64_t size_bytes) {
  if (size_bytes > physical_memory_bytes()) return nullptr;
  void* block = std::aligned_alloc(kHugePageBytes, round_up(size_bytes, kHugePageBytes));
  // Only a hint: where it is refused, small pages hold the same values.
  if (block != nullptr) madvise(block, round_up(size_bytes, kHugePageBytes), MADV_HUGEPAGE);
  return block;
}

}  // namespace

Storage allocate_bytes(std::int64_t size_bytes) {
  if (size_bytes < kHugePageBytes) return allocate_small(size_bytes);
  void* block = allocate_huge(size_bytes);
  if (block == nullptr) {
    throw ResourceError(fmt::format(
        "cannot allocate {} on this machine, which has {}; use smaller sizes, or `twinrank "
        "estimate`, which holds no values",
        byte_size(static_cast<double>(size_bytes)),
        byte_size(static_cast<double>(physical_memory_bytes()))));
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

std::int64_t physical_memory_bytes() {
  return std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
}

bool Operand::is_last_reference() const {
  const bool last = value_.use_count() == 1 && !value_->whole && value_->storage.use_count() == 1;
  // Another thread may have just dropped its share: its reads must come before our writes.
  std::atomic_thread_fence(std::memory_order_acquire);
  return last;
}

}  // namespace twinrank::internal
